"""Runs a deep check on open devices."""

from tpusystem.model.deep_checks import DeepCheckReport, DeepCheckTerms
from tpusystem.model.orders import Launch
from tpusystem_agent.launchers.runtime.deep_check import links, steps
from tpusystem_agent.launchers.runtime.deep_check.world import World


def run(terms: DeepCheckTerms, launch: Launch) -> DeepCheckReport:
    world = World(launch.slice_id)
    times = links.time_all(world, terms.wraps)
    # With `platform: cpu` the nodes may have different processors, which round differently.
    outcome = steps.run(world, terms.seconds, compares_hosts=launch.stand_in_chips is None)
    return DeepCheckReport(True, outcome.steps, outcome.sdc_checker, outcome.wrong, times)
