import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpusystem.model.catalog import ACCELERATOR_PATTERN, TOPOLOGY_PATTERN
from tpusystem.model.errors import InvalidSpec
from tpusystem.model.shape import resolve_shape


@pytest.mark.parametrize(
    ("accelerator", "topology"),
    [
        ("V5E", "4X4"),
        (" v5litepod ", "4 x 4"),
        ("tpu-v5-lite-podslice", " 4×4 "),
        ("v5litepod-16", None),
        ("V5e-16", "4x4"),
    ],
)
def test_spellings_that_people_type_mean_the_clean_ones(accelerator, topology):
    assert resolve_shape(accelerator, topology) == resolve_shape("v5e", "4x4")
    assert re.search(ACCELERATOR_PATTERN, accelerator)
    assert topology is None or re.search(TOPOLOGY_PATTERN, topology)


@pytest.mark.parametrize(("product", "name"), [("Trillium", "v6e"), ("ironwood", "tpu7x")])
def test_a_product_name_means_its_generation(product, name):
    shape = resolve_shape(f"{name}-16")

    assert resolve_shape(product, shape.topology) == resolve_shape(f"{product}-16") == shape
    assert re.search(ACCELERATOR_PATTERN, product)


@pytest.mark.parametrize(
    ("spec", "topology", "hosts", "chips", "cores", "devices", "host_shape"),
    [
        (("v5e-1",), "1x1", 1, 1, 1, 1, (1, 1, 1, 1)),
        (("v6e", "2x4"), "2x4", 2, 8, 8, 8, (2, 2, 1, 1)),
        (("v6e", "2x4", 8), "2x4", 1, 8, 8, 8, (2, 4, 1, 1)),
        (("v4-32",), "2x2x4", 4, 16, 32, 16, (2, 2, 1, 1)),
        (("v4", "8x4x4"), "8x4x4", 32, 128, 256, 128, (2, 2, 1, 1)),
        (("v5p-512",), "4x8x8", 64, 256, 512, 256, (2, 2, 1, 1)),
        (("v5p-512", "4x4x16"), "4x4x16", 64, 256, 512, 256, (2, 2, 1, 1)),
        (("tpu7x-18432",), "16x24x24", 2304, 9216, 18432, 18432, (2, 2, 1, 2)),
    ],
)
def test_counts(spec, topology, hosts, chips, cores, devices, host_shape):
    shape = resolve_shape(*spec)

    assert (shape.topology, shape.host_shape) == (topology, host_shape)
    assert (shape.hosts, shape.chips, shape.cores, shape.devices) == (hosts, chips, cores, devices)
    assert shape.devices_per_host * hosts == devices


def test_hosts_and_their_devices_are_numbered_with_x_fastest():
    shape = resolve_shape("tpu7x", "4x4x4")

    assert [shape.host_origin(i) for i in range(5)] == [(0, 0, 0), (2, 0, 0), (0, 2, 0), (2, 2, 0), (0, 0, 1)]
    assert shape.host_coordinates((2, 0, 1))[:3] == ((2, 0, 1, 0), (2, 0, 1, 1), (3, 0, 1, 0))
    with pytest.raises(IndexError, match="no host 16"):
        shape.host_origin(16)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (("v5e", "3x3"), "v5e has no 3x3 slice. The nearest shapes are 2x4 and 4x4."),
        (("v5e", "4x4x1"), "The nearest shape is 4x4."),
        (("v5p", "16x4x4"), "The nearest shape is 4x4x16."),
        (("v4", "1x1x1"), "The nearest shape is 2x2x1."),
        (("v6e", "999999x999999"), "The nearest shape is 16x16."),
        (("v4-9",), "v4 has no slice of size 9. The nearest sizes are v4-8 and v4-16."),
        (("v5e-16", "2x4"), "has 16 chips, but the topology 2x4 has 8. Leave the topology out to get 4x4"),
        (("v5e",), "needs a topology. Set one, such as 4x4, or name a size, such as v5litepod-16."),
        (("v5e", "2x4", 2), "Set chipsPerHost to 4 or 8"),
        (("v5e", "4x4", 8), "Set chipsPerHost to 4,"),
        (("v3", "4x4"), "The accelerator 'v3' is unknown. Use v4, v5e, v5p, v6e or tpu7x"),
        (("v5e", "4x0"), "The topology '4x0' is malformed"),
        (("v5e", "9" * 10_000 + "x4"), "is malformed"),
    ],
)
def test_a_bad_shape_is_refused_with_the_next_step(spec, message):
    with pytest.raises(InvalidSpec) as refusal:
        resolve_shape(*spec)

    assert message in str(refusal.value)
    assert len(str(refusal.value)) < 200


@given(
    st.from_regex(ACCELERATOR_PATTERN, fullmatch=True, alphabet=st.characters(codec="ascii")),
    st.from_regex(TOPOLOGY_PATTERN, fullmatch=True),
)
def test_what_the_crd_lets_through_is_understood(accelerator, topology):
    try:
        resolve_shape(accelerator, topology)
    except InvalidSpec as refusal:
        assert not re.search("unknown|malformed", str(refusal))


@pytest.mark.parametrize(
    ("spec", "meaning"),
    [
        (("tpu7x-4x4x4",), ("tpu7x", "4x4x4", 4)),
        (("v6e-4x4", "4x4"), ("v6e", "4x4", 4)),
        (("tpu-v6e-16",), ("v6e", "4x4", 4)),
        (("TPU-v4-32",), ("v4", "2x2x4", 4)),
        (("tpu-v5litepod-2x4", None, 8), ("v5e", "2x4", 8)),
        (("ct6e-standard-4t",), ("v6e", "2x2", 4)),
        (("ct6e-standard-4t", "2x4"), ("v6e", "2x4", 4)),
        (("ct5lp-hightpu-8t",), ("v5e", "2x4", 8)),
        (("ct5lp-hightpu-1t",), ("v5e", "1x1", 1)),
        (("ct5p-hightpu-4t",), ("v5p", "2x2x1", 4)),
        (("tpu7x-standard-4t", "4x4x8"), ("tpu7x", "4x4x8", 4)),
    ],
)
def test_other_tools_spellings(spec, meaning):
    shape = resolve_shape(*spec)

    assert (shape.generation.name, shape.topology, shape.chips_per_host) == meaning


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (("v6e-4x4", "4x8"), "names another topology"),
        (("ct5lp-hightpu-8t", "4x4"), "Use ct5lp-hightpu-4t"),
        (("ct5lp-hightpu-8t", "2x4", 4), "has 8 chips, not 4"),
        (("ct6e-standart-4t",), "The nearest is ct6e-standard-4t."),
        (("v5lite-16",), "The nearest is v5litepod-16."),
        (("tpu_v6e_4x4",), "The nearest is tpu-v6e-4x4."),
    ],
)
def test_a_spelling_that_is_unknown_or_contradicted(spec, words):
    with pytest.raises(InvalidSpec, match=re.escape(words)):
        resolve_shape(*spec)
