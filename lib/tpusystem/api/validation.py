"""The checks of a spec that need no cluster. The operator and `tpusystem plan` both use them."""

import re
from collections.abc import Iterable, Mapping
from itertools import pairwise

from tpusystem.api import admission
from tpusystem.api.local_checkpoints import check_local_checkpoints
from tpusystem.api.run import RunSpec, Start, Stdin
from tpusystem.api.serving import check_port
from tpusystem.api.system_spec import ReplicationSpec, SystemSpec
from tpusystem.api.template import check_template, mount_of_runs_folder, without_nulls
from tpusystem.model import commands, cubes
from tpusystem.model.catalog import MAX_HOSTS
from tpusystem.model.errors import InvalidSpec, listed, quoted
from tpusystem.model.replication import Replication, ReplicationPlan, plan_replication
from tpusystem.model.requirements import check_uv_options
from tpusystem.model.shape import Shape, resolve_shape
from tpusystem.model.topology import Topology

_RUN_NAME = re.compile("[a-z0-9]([-a-z0-9.]*[a-z0-9])?")


def check_system(spec: SystemSpec) -> Shape:
    """Returns the shape of one slice. Raises `InvalidSpec` if no pods can be made for this spec."""
    shape = resolve_shape(spec.accelerator, spec.topology, spec.chips_per_host)
    slices = spec.slices + spec.spare_slices
    if shape.hosts * slices > MAX_HOSTS:
        raise InvalidSpec(admission.TOO_MANY_HOSTS)
    # Several small slices can be cut from one cube.
    fit_in_a_pool = max(cubes.HOSTS_IN[cubes.CUBE] // shape.hosts, 1) if cubes.can_be_formed(shape) else 1
    if spec.node_pools and shape.hosts > 1 and len(set(spec.node_pools)) * fit_in_a_pool < slices:
        raise InvalidSpec(
            f"Each of the {slices} slices{' and spares' if spec.spare_slices else ''} needs a pool of its "
            f"own, but spec.nodePools names {len(set(spec.node_pools))}. Name more, or leave it out."
        )
    if spec.template:
        check_template(spec.template)
    if spec.runs_folder:
        mount_of_runs_folder(spec.runs_folder, without_nulls(spec.template or {}))
    if spec.local_checkpoints:
        check_local_checkpoints(spec.local_checkpoints, without_nulls(spec.template or {}))
    return shape


def check_admission(spec: SystemSpec, labels: Mapping[str, str]) -> None:
    """Raises `InvalidSpec`."""
    if spec.spare_slices and labels.get(admission.KUEUE_LABEL):
        advice = f"Remove spareSlices, or the label {admission.KUEUE_LABEL}."
        raise InvalidSpec(f"{admission.FIXED_UNDER_KUEUE.format('spareSlices')} {advice}")


def check_size(run: RunSpec, system: SystemSpec, labels: Mapping[str, str]) -> None:
    """Raises `InvalidSpec` if the system could never start the run because of its `minSlices`."""
    if run.min_slices and run.min_slices > system.slices:
        raise InvalidSpec(f"minSlices is {run.min_slices}, but the system has only {system.slices}.")
    if run.min_slices and run.min_slices < system.slices and labels.get(admission.KUEUE_LABEL):
        raise InvalidSpec(f"{admission.FIXED_UNDER_KUEUE.format('minSlices')} Leave it out.")


def expected_replication(replication: ReplicationSpec, shape: Shape, slices: int) -> ReplicationPlan:
    """Raises `InvalidSpec`."""
    return plan_replication(
        Replication.from_spec(replication.to_resource()), Topology.expected(shape, slices)
    )


def check_run(spec: RunSpec) -> None:
    """Raises `InvalidSpec`."""
    _check_queueing(spec)
    variables = spec.env or ()
    names = [*(variable.name for variable in variables), *spec.secret_names]
    if any(re.match(commands.AGENT_VARIABLE_PATTERN, name) for name in names):
        raise InvalidSpec(admission.SET_BY_THE_AGENT)
    if spec.start is not Start.FRESH:
        commands.python_command(spec.command)
    if spec.start is Start.WARM and any(name.startswith(commands.READ_AT_START) for name in names):
        raise InvalidSpec(admission.TOO_LATE_FOR_WARM)
    if spec.session and (spec.start, spec.command, spec.stdin) != (Start.WARM, commands.SESSION, None):
        raise InvalidSpec(
            "A session is a Warm run with a command of its own. Open one with `client.session`."
        )
    words = [*spec.command, *(variable.value for variable in variables), spec.working_dir or ""]
    words += spec.setup or ()
    if twice := {variable.name for variable in variables} & set(spec.secret_names):
        raise InvalidSpec(f"{listed(sorted(twice))} cannot be both a variable and a secret. Remove one.")
    if spec.system and not spec.can_open_secrets_on(spec.system):
        raise InvalidSpec(
            f"The run's ownSecrets were encrypted for another system than {spec.system}. "
            "Submit it with `kubectl tpu run --secret`."
        )
    if spec.requirements:
        commands.relative_path(spec.requirements)
    check_uv_options(spec.requirements, spec.uv_options or ())
    if any("\0" in word for word in words):
        raise InvalidSpec("A run's command, setup, variables and working folder cannot hold a NUL character.")
    files = spec.files or {}
    _check_paths(files)
    if sum(len(text.encode()) for text in [*words, *files, *files.values()]) > admission.MAX_INLINE_BYTES:
        raise InvalidSpec(admission.TOO_MUCH_INLINE)


def _check_queueing(spec: RunSpec) -> None:
    if bool(spec.system) == (spec.system_selector is not None):
        raise InvalidSpec(admission.ONE_DESTINATION)
    if spec.system_selector is not None:
        spec.system_selector.check()
        if spec.session:
            raise InvalidSpec("A session needs its system's name, and takes no selector.")
    if spec.resume_from and spec.session:
        raise InvalidSpec("A session cannot resume a run. Leave resumeFrom out.")
    if spec.serve:
        check_port(spec.serve.port)
    if spec.serve and spec.session:
        raise InvalidSpec("A session cannot serve. Reach its ports with `kubectl tpu port-forward`.")
    if odd := next((name for name in spec.after or () if not _RUN_NAME.fullmatch(name)), None):
        raise InvalidSpec(f"spec.after has {quoted(odd)}, which cannot be the name of a run.")
    if spec.preemptible and spec.stdin is Stdin.PIPE:
        raise InvalidSpec("A run with piped input cannot start again, so it cannot be preemptible.")


def _check_paths(files: Iterable[str]) -> None:
    # When paths are sorted by their parts, the contents of a folder come right after it.
    paths = sorted((commands.relative_path(name).parts, name) for name in files)
    for (parts, name), (later_parts, later) in pairwise(paths):
        if later_parts[: len(parts)] == parts:
            clash = "are the same file" if later_parts == parts else "make one path both a file and a folder"
            raise InvalidSpec(f"The run's files {quoted(name)} and {quoted(later)} {clash}. Rename one.")
