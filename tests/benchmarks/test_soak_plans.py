import itertools
import random

from benchmarks.soak.faults import KINDS
from benchmarks.soak.plans import Overlap, plans


def test_a_third_of_the_faults_overlap_in_every_way_and_no_kind_is_left_out():
    chosen = list(itertools.islice(plans(list(KINDS), 4, 1 / 3, random.Random(0)), 900))

    faults = sum(len(plan.faults) for plan in chosen)
    assert 1 / 3 <= sum(len(plan.faults) for plan in chosen if plan.overlap) / faults < 0.35
    assert {plan.overlap for plan in chosen} == {None, *Overlap}
    assert {plan.faults[0][0] for plan in chosen} == set(KINDS)
    assert all(len({worker for _, worker in plan.faults}) == len(plan.faults) for plan in chosen)
