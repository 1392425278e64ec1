"""The released commits, which the working tree must stay compatible with, and their files."""

from tests.environments import ROOT, run

# Oldest first. The upgrade test and the formats' tests run once for each.
RELEASES = ["76792fb", "4443b3c"]


def extract(commit, folder):
    """Writes the commit's tree, from the repository's own history, into an empty folder."""
    archive = folder / "tree.tar"
    done = run("git", "-C", ROOT, "archive", "--output", archive, commit, check=False)
    assert done.returncode == 0, (
        f"This test needs the released commit {commit}, and git cannot find it: {done.stderr.strip()}\n"
        "Run it in a clone with the whole history; `git fetch --unshallow` completes a shallow one."
    )
    run("tar", "--extract", "--file", archive, "--directory", folder)
    archive.unlink()
    return folder
