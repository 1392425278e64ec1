"""Results as data: what comes back, what is refused, and that a host cannot make the client run anything."""

import collections
import contextlib
import dataclasses
import datetime
import decimal
import fractions
import json
import pathlib
import pickle
import sys
import uuid

import jax
import ml_dtypes
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tpusystem.client.session import results
from tpusystem.client.session.errors import SessionError
from tpusystem_agent.session.interpreter.errors import UsageError
from tpusystem_agent.session.interpreter.results import Result


def sent(value):
    result = Result(value, as_data=True)

    def read(ranges):
        return {0: b"".join(result.read(*rest) for _, *rest in ranges)}

    return results.fetch(read, [result.first_sizes], [0], as_data=True)[0]


def from_a_host(body, buffer=bytes(16), as_data=True, **listed):
    listing = {"arrays": [], "buffers": [[2, len(buffer)]], "is_data": True} | listed
    parts = [
        json.dumps(listing).encode(),
        body if isinstance(body, bytes) else json.dumps(body).encode(),
        buffer,
    ]

    def read(ranges):
        return {0: b"".join(parts[part][offset : offset + size] for _, part, offset, size in ranges)}

    return results.fetch(read, [[len(part) for part in parts[:2]]], [0], as_data)[0]


LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.complex_numbers(),
    st.text(),
    st.binary(),
    st.sampled_from(["list", "jax", "\ud800"]),
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.lists(inner),
        st.lists(inner).map(tuple),
        st.dictionaries(LEAVES | st.tuples(LEAVES), inner),
        st.sets(LEAVES, max_size=1),
    ),
    max_leaves=12,
)


@given(VALUES)
def test_plain_values_come_back_the_same(value):
    assert repr(sent(value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        collections.OrderedDict(b=1, a=2),
        collections.defaultdict(list, a=[1]),
        collections.Counter("aab"),
        collections.deque([1, (2,)], 5),
        frozenset([1]),
        bytearray(b"x"),
        range(1, 9, 2),
        (slice(None, 2), ...),
        datetime.datetime(2020, 1, 2, 3, 4, 5, 6, datetime.timezone(datetime.timedelta(hours=2))),
        datetime.date(2020, 1, 2),
        datetime.time(3, 4),
        datetime.timedelta(-1, 2, 3),
        decimal.Decimal("1.10"),
        fractions.Fraction(1, 3),
        uuid.UUID(int=5),
        pathlib.Path("/a/b"),
        np.dtype("bfloat16"),
        np.ma.masked_equal([1, 2], 2),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_standard_librarys_values_keep_their_types(value):
    back = sent(value)

    assert type(back) is type(value)
    assert str(back) == str(value)


def test_an_integer_may_have_any_length():
    assert sent(-(10**5000)) == -(10**5000)


SMALL_DTYPES = [
    one for one in vars(ml_dtypes).values() if isinstance(one, type) and issubclass(one, np.generic)
]
NUMBERS = [*"?bBhHiIlLefdFD", *SMALL_DTYPES]
RECORD = np.dtype([("a", "bfloat16", (2,)), ("b", [("c", ">i4")]), ("d", "U2")], align=True)


@pytest.mark.parametrize(
    "dtype", [*NUMBERS, "g", ">f4", "S3", "U3", "V3", "M8[ms]", "m8[D]", RECORD], ids=str
)
def test_numpy_arrays_and_scalars_of_every_dtype_come_back_the_same(dtype):
    whole = np.zeros((2, 3), dtype) if dtype == "V3" else np.arange(6).reshape(2, 3).astype(dtype)

    for value in (whole, whole.T, whole[:, ::2], whole[0, ::2], whole[:0], whole[1, 1, ...], whole[1, 1]):
        back = sent(value)
        assert (type(back), back.dtype, back.shape) == (type(value), value.dtype, value.shape)
        assert repr(back) == repr(value)
    assert sent(whole).flags.writeable


@pytest.mark.parametrize(
    "value",
    [
        np.array([[None, [1]], ["a", np.ones(2)]], object),
        np.array(["a", "long"], "T"),
        np.array([(1, "a")], [("n", "i4"), ("o", "O")]),
        np.zeros(3, jax.dtypes.float0),
        np.str_(""),
    ],
    ids=lambda value: str(value.dtype),
)
def test_arrays_that_are_not_mere_bytes_come_back_the_same(value):
    assert repr(sent(value)) == repr(value)


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_jax_arrays_of_every_dtype_come_back_as_numpys(dtype):
    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True):
        try:
            array = jax.device_put(np.arange(6).reshape(2, 3).astype(dtype)).block_until_ready()
            expected = np.asarray(array)
        except (TypeError, jax.errors.JaxRuntimeError):
            # ml_dtypes has some that JAX lacks.
            assert dtype in set(SMALL_DTYPES) - {ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4}
            return
        back = sent(array)

    assert (type(back), back.dtype, back.tobytes()) == (np.ndarray, expected.dtype, expected.tobytes())


def test_an_optimizers_state_keeps_its_structure_and_a_key_comes_as_its_data():
    state = optax.adamw(1e-3).init({"w": jax.numpy.ones(2)}), jax.random.key(3)

    back = sent(state)

    assert jax.tree.structure(back) == jax.tree.structure(state)
    assert back[1].tolist() == [0, 3]


def test_a_named_tuple_that_the_client_lacks_keeps_its_fields_and_imports_nothing():
    back = from_a_host(["namedtuple", "this", "Pair", ["a", "b"], [1, 2]])

    assert repr(back) == "Pair(a=1, b=2)"
    assert "this" not in sys.modules


@dataclasses.dataclass
class Point:
    x: int


def test_anything_else_is_refused_with_its_place_and_the_way_out():
    with pytest.raises(UsageError, match=r"result\['a'\]\[1\]\.mu is .*Point, .*asdict.* allow_pickle=True"):
        sent({"a": [0, optax.ScaleByAdamState(0, Point(1), 0)]})
    with pytest.raises(UsageError, match="The type of result is function"):
        sent(sent)
    (circle := []).append(circle)
    with pytest.raises(UsageError, match="contains itself"):
        sent(circle)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return pathlib.Path.touch, (self.path,)


def test_a_pickle_is_loaded_only_if_the_caller_asked_for_one(tmp_path):
    pickled = pickle.dumps(Touches(mark := tmp_path / "mark"))

    with pytest.raises(SessionError, match=r"earlier release.*shut the system down.*allow_pickle=True"):
        from_a_host(pickled, is_data=None)
    with pytest.raises(SessionError, match="cannot be decoded"):
        from_a_host(pickled)
    assert not mark.exists()

    from_a_host(pickled, as_data=False)
    assert mark.exists()


def test_completion_and_help_never_unpickle(bench):
    bench.session.allow_pickle = True

    assert "print" in bench.session.complete("prin")
    assert json.loads(bytes(bench.runtime.result.read(0, 0, 1000)))["is_data"]


@pytest.mark.parametrize(
    "body",
    [
        ["ndarray", "O", [2], 0],
        ["ndarray", "T", [1], 0],
        ["ndarray", {"fields": [["a", "O", 0]], "itemsize": 8}, [2], 0],
        ["objects", {"fields": [["a", "O", 0], ["b", "i8", 0]], "itemsize": 8}, [1], [["tuple", 1, 1]]],
        ["ndarray", "f8", [3], 0],
        ["namedtuple", "os", "x(); import this", ["a"], [1]],
        ["eval", "1"],
        ["UUID", 0],
        b"[" * 100_000,
    ],
    ids=lambda body: str(body)[:40],
)
def test_bytes_never_become_pointers_or_code(body):
    with pytest.raises(SessionError, match="cannot be decoded"):
        from_a_host(body)


def test_nor_do_those_of_a_shard():
    array = {"key": None, "shape": [2], "dtype": "object", "shards": [[[0], [2], 2]]}

    with pytest.raises(SessionError, match="cannot stand for objects"):
        from_a_host(["jax", 0], arrays=[array])


WORDS = "list dict set int deque Fraction UUID bytes defaultdict namedtuple jax dtype scalar masked objects"
WORD = st.sampled_from([*WORDS.split(), "empty", "ndarray", "O", "f4"])
NODES = st.recursive(
    WORD | st.integers(-1, 4) | st.none(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.builds(lambda *all: list(all), WORD, inner, inner, inner)
        | st.builds(lambda *all: list(all), WORD, inner)
    ),
    max_leaves=8,
)


@settings(max_examples=300)
@given(NODES)
def test_whatever_a_host_sends_gives_data_or_a_sessions_error(body):
    with contextlib.suppress(SessionError):
        Result(from_a_host(body), as_data=True)
