"""A pytest plugin that chooses the tests of a tier, and spreads them over workers, by recorded durations.

Every whole run of the usual or the long tier notes its durations in pytest's cache. `python -m tests.tiers`
copies the latest notes into `durations.json`. A test that is not in there gets a guess.
"""

import json
import math
import os
from collections import Counter, defaultdict
from pathlib import Path

import pytest

RECORD = Path("tests", "durations.json")
NOTES = Path(".pytest_cache", "d", "durations")
# For all workers together. Two of them take under a minute for it, with the time to collect the tests.
FAST_SECONDS = 70

_GUESSED_SECONDS, _GUESSED_SLOW_SECONDS = 0.05, 5
# To keep the record small, quicker test functions count towards their file.
_LISTED_FROM_SECONDS = 0.25
_MOST_WORKERS = 8
_NARROWING_OPTIONS = (
    "file_or_dir",
    "keyword",
    "markexpr",
    "maxfail",
    "lf",
    "ignore",
    "ignore_glob",
    "deselect",
)


def pytest_addoption(parser):
    parser.addoption(
        "--tier",
        choices=["fast", "usual", "long"],
        help="long: the tests that are marked so; usual: all others; fast: the quickest of those",
    )


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_auto_num_workers(config):
    """Tests on a cluster wait much, so the slower tiers have one worker more than there are cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores + (config.option.tier != "fast"), _MOST_WORKERS)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    if worker := getattr(config, "workerinput", None):
        # Tests make Unix sockets in their folders, and the path of one has at most 107 bytes.
        config.option.basetemp = str(Path(config.option.basetemp).with_name(worker["workerid"]))
    elif config.option.tier in ("usual", "long"):
        config.pluginmanager.register(Stopwatch())


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    seconds = _estimates(items, _read(config.rootpath / RECORD))
    if tier := config.option.tier:
        chosen = _fast(items, seconds) if tier == "fast" else {one for one in items if _tier_of(one) == tier}
        config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = [item for item in items if item in chosen]
    if worker := getattr(config, "workerinput", None):
        _spread(items, seconds, worker["workercount"])
    else:
        # Even an idle cluster takes a tenth of a core, so the shared one starts as late as it can.
        sharing = _files_on_the_sandbox(items)
        items.sort(key=lambda item: item.path in sharing)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    # Only reports reach the process that directs the workers.
    report.record_keys = _keys(item)
    return report


class Stopwatch:
    def __init__(self):
        self._seconds = Counter()

    def pytest_runtest_logreport(self, report):
        # The report of a worker's crash has no keys.
        if keys := getattr(report, "record_keys", None):
            self._seconds[tuple(keys)] += report.duration

    def pytest_sessionfinish(self, session, exitstatus):
        config, option = session.config, session.config.option
        is_narrowed = any(getattr(option, name) for name in _NARROWING_OPTIONS)
        has_ended = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        if is_narrowed or not has_ended or not self._seconds:
            return
        entries = Counter()
        for (own, shared), seconds in self._seconds.items():
            entries[own if seconds >= _LISTED_FROM_SECONDS else shared] += seconds
        notes = {key: round(seconds, 2) for key, seconds in entries.items()}
        (config.cache.mkdir(NOTES.name) / f"{option.tier}.json").write_text(json.dumps(notes))


def _tier_of(item):
    return "long" if item.get_closest_marker("long") else "usual"


def _is_slow(item):
    return any(item.get_closest_marker(name) for name in ("cluster", "slow", "long"))


def _keys(item):
    """The entry that the test has in the record if it is slow enough, and the one that it shares if not."""
    file = item.nodeid.partition("::")[0]
    if _is_slow(item):
        return (f"{file} (slow)",) * 2
    # Whichever of these comes first pays for the fixture, so they are measured and chosen together.
    if any(map(_is_shared, item._fixtureinfo.name2fixturedefs.values())):
        return (f"{file} (shared fixtures)",) * 2
    return item.nodeid.partition("[")[0], file


def _is_shared(definitions):
    fixture = definitions[-1]
    return fixture.scope != "function" and not fixture.func.__module__.startswith(
        ("_pytest.", "tests.leftovers")
    )


def _estimates(items, record):
    """The seconds that each test will take."""
    alike = defaultdict(list)
    for item in items:
        tier, (own, shared) = _tier_of(item), _keys(item)
        alike[tier, own if own in record.get(tier, {}) else shared].append(item)
    estimates = {}
    for (tier, key), tests in alike.items():
        guess = len(tests) * (_GUESSED_SLOW_SECONDS if _is_slow(tests[0]) else _GUESSED_SECONDS)
        estimates |= dict.fromkeys(tests, record.get(tier, {}).get(key, guess) / len(tests))
    return estimates


def _fast(items, seconds):
    """As many tests as fit, the quickest first."""
    together = defaultdict(list)
    for item in items:
        if not _is_slow(item):
            together[_keys(item)].append(item)
    chosen, spent = set(), 0
    for tests in sorted(together.values(), key=lambda tests: seconds[tests[0]]):
        if spent + (cost := sum(map(seconds.get, tests))) <= FAST_SECONDS:
            chosen.update(tests)
            spent += cost
    return chosen


def _files_on_the_sandbox(items):
    return {item.path for item in items if {"sandbox", "cluster"} & set(item.fixturenames)}


def _spread(items, seconds, workers):
    """Groups the tests for `--dist=loadgroup`, and puts the longest groups first.

    A group is a file, whose tests may share a system or an agent. A sandbox serves one test at a time and
    costs time to start, so the files that need it form only as many groups as their share of the time needs.
    """
    of_file = Counter()
    for item in items:
        of_file[item.path] += seconds[item]
    sharing = _files_on_the_sandbox(items)
    share = sum(time for path, time in of_file.items() if path in sharing) / (of_file.total() or 1)
    sandboxes = [f"sandbox-{number}" for number in range(max(1, math.ceil(share * workers)))]
    group_of, of_group = {}, Counter()
    for number, (path, time) in enumerate(of_file.most_common()):
        group_of[path] = min(sandboxes, key=of_group.__getitem__) if path in sharing else f"file-{number}"
        of_group[group_of[path]] += time
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of[item.path]))
    items.sort(key=lambda item: (-of_group[group_of[item.path]], group_of[item.path]))


def _read(path):
    return json.loads(path.read_text()) if path.exists() else {}


def main():
    noted = {path.stem: _read(path) for path in NOTES.glob("*.json")}
    if not noted:
        raise SystemExit("No durations have been noted. Run `make test` or `make test-long` first.")
    RECORD.write_text(json.dumps(_read(RECORD) | noted, indent=1, sort_keys=True) + "\n")
    for tier, entries in sorted(noted.items()):
        print(f"{tier}: {sum(entries.values()) / 60:.1f} minutes, for all workers together")


if __name__ == "__main__":
    main()
