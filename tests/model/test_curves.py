import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpusystem.model import curves
from tpusystem.model.curves import Point


def points_of(values):
    return [Point(number, 1000.0 + number, number, value) for number, value in enumerate(values)]


@given(st.lists(st.floats(width=32), min_size=1, max_size=300), st.integers(8, 40))
def test_thinning_keeps_real_points_with_the_ends_the_extremes_and_the_first_nan(values, most):
    points = points_of(values)

    kept = curves.thinned(points, most)

    numbers = [one.number for one in kept]
    assert len(kept) <= most and numbers == sorted(set(numbers))
    assert all(one is points[one.number] for one in kept)
    assert {0, len(points) - 1, *[at for at, one in enumerate(values) if not math.isfinite(one)][:1]} <= {
        *numbers
    }
    finite = [one for one in values if math.isfinite(one)] or [None]
    assert {min(finite), max(finite)} <= {one.value for one in kept} | {None}


def test_thinning_as_values_come_keeps_each_lone_spike_and_nan():
    values = [1 / (1 + step) for step in range(50_000)]
    spikes = {step: 5.0 + step % 7 for step in range(700, 50_000, 2500)}
    for step, value in spikes.items():
        values[step], values[step + 1000] = value, math.nan
    kept = []
    for point in points_of(values):
        kept.append(point)
        if len(kept) > 2 * curves.MOST_POINTS_OF_ONE:
            kept = curves.thinned(kept, curves.MOST_POINTS_OF_ONE)

    loss = curves.unpack(curves.pack({"loss": kept}))["loss"]

    assert len(loss) <= curves.MOST_POINTS_OF_ONE
    assert {one.step: one.value for one in loss if one.value > 1} == spikes
    assert [one.step for one in loss if math.isnan(one.value)] == [step + 1000 for step in spikes]


def test_the_most_curves_of_noise_fit_in_a_report():
    noise = [Point(at * 7919, 1.7e9 + at * 13.37, at * 104729.0, math.sin(at) * 1e-7) for at in range(1200)]
    all_curves = {
        f"{'n' * 60}{at}": [one._replace(value=one.value * (at + 1.1)) for one in noise] for at in range(19)
    }

    packed = curves.pack(all_curves)

    assert len(packed) <= curves.PACKED_LIMIT
    assert curves.MOST_POINTS / 3 < sum(map(len, curves.unpack(packed).values())) <= curves.MOST_POINTS


@pytest.mark.parametrize("packed", ["", "AAAA", "not base64", curves.pack({"a": points_of([1.0])})[:-8]])
def test_what_pack_did_not_write_gives_no_curves(packed):
    assert curves.unpack(packed) == {}
