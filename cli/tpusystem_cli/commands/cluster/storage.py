"""`tpusystem storage`."""

from typing import Annotated

import typer

from tpusystem.api.buckets import Bucket
from tpusystem.client.kube.kinds import check_name
from tpusystem.client.kube.server import Resource
from tpusystem.client.systems import storage
from tpusystem.model.labels import RUNS_CLAIM
from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import Format, emit_list
from tpusystem_cli.console.progress import progress
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import Output, Timeout

app = typer.Typer(
    help="""Set up storage that keeps runs' logs and results after their pods are gone.

    Examples:
        # Keep this namespace's runs in a bucket.
        tpusystem storage create --bucket my-bucket
    """
)

_SIZE = "1Ti"
_IMAGE = "busybox"
# A Filestore instance takes several minutes.
_TIMEOUT_SECONDS = 900
_ACCESS = """
Workers cannot start until they may use the bucket, and this command cannot check that. Unless it is done:

  PROJECT=$(gcloud config get-value project)    # the cluster's
  NUMBER=$(gcloud projects describe $PROJECT --format='value(projectNumber)')
  POOL=projects/$NUMBER/locations/global/workloadIdentityPools/$PROJECT.svc.id.goog
  gcloud storage buckets add-iam-policy-binding gs://{bucket} --role=roles/storage.objectUser \\
    --member=principalSet://iam.googleapis.com/$POOL/namespace/{namespace}

Use a bucket that was made with --enable-hierarchical-namespace. A flat one renames a folder file by file,
so a host that dies just then leaves half a checkpoint."""


@app.command()
def create(
    bucket: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Use this existing Cloud Storage bucket. Write gs://NAME/FOLDER for a folder in it.",
        ),
    ] = None,
    storage_class: Annotated[
        str | None,
        typer.Option(
            metavar="CLASS",
            help="Create a volume of this storage class, such as standard-rwx. Many nodes must be able"
            " to write to it.",
        ),
    ] = None,
    size: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE", help=f"With --storage-class, the volume's size. The default is {_SIZE}."
        ),
    ] = None,
    image: Annotated[
        str | None,
        typer.Option(
            metavar="IMAGE",
            help="With --storage-class, the image of the pod that makes the volume writable. The "
            f"default is {_IMAGE}.",
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the manifests without creating anything.")
    ] = False,
    timeout: Timeout = None,
    output: Output = None,
    *,
    cluster: ClusterOptions,
) -> None:
    """Create storage for the runs of this namespace.

    This creates the PersistentVolumeClaim tpusystem-runs. Every system without its own --runs-folder uses
    it from the next time that its pods are created.

    Examples:
        # Use a Cloud Storage bucket.
        tpusystem storage create --bucket my-bucket
        # Use a shared file system.
        tpusystem storage create --storage-class standard-rwx --size 2Ti
    """
    if (bucket is None) == (storage_class is None):
        raise typer.BadParameter("Give either --bucket NAME or --storage-class CLASS.")
    if bucket is not None and (size or image):
        raise typer.BadParameter("--size and --image go with --storage-class, and not with --bucket.")
    place = None if bucket is None else Bucket.parse(bucket)
    client = cluster.connect()
    volume: Resource | None = None
    if place:
        volume, claim = storage.for_bucket(client.namespace, place)
    else:
        storage_class = check_name(storage_class or "")
        claim = storage.for_class(client.namespace, storage_class, storage.check_volume_size(size or _SIZE))
    manifests = [volume, claim] if volume else [claim]
    if dry_run:
        emit_list(manifests, output or Format.YAML)
        return

    own = storage.StorageSetup(client.server, client.namespace)
    provider = own.storage_class(storage_class) if storage_class else own.bucket_driver()
    own.create(claim, volume)
    seconds = _TIMEOUT_SECONDS if timeout is None else timeout
    with progress("The claim stays. Give this command again to finish.") as show:
        if place:
            own.wait_until_bound(seconds, show)
        else:
            own.open_to_all_users(image or _IMAGE, seconds, show)
    if output:
        emit_list(manifests, output)
    tell = terminal.note if output else terminal.say
    tell(f"The namespace {client.namespace} keeps its runs on {storage.describe_volume(claim)}.")
    tell("A system that has pods now goes on without it until its next `shutdown` and `init`.")
    if storage.is_simulated(provider):
        tell("This storage is simulated: it is a folder on this machine, and goes with the sandbox.")
    elif place:
        tell(_ACCESS.format(bucket=place.name, namespace=client.namespace))
    elif provider.get("reclaimPolicy") == "Delete":
        tell(f"With this class, deleting the claim {RUNS_CLAIM} or the namespace deletes every result on it.")
