import base64
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpusystem.model.sealing import BrokenSeal, SealedSecrets, seal_key, seal_values

KEY = bytes(range(32))


def sealed(values, owner="a"):
    text, values_key = seal_values(values)
    return SealedSecrets(tuple(values), text, "name", seal_key(values_key, KEY, owner))


@given(st.dictionaries(st.text(), st.binary().map(lambda raw: raw.decode(errors="surrogateescape"))))
def test_any_values_come_back(values):
    assert sealed(values).open(KEY, "a") == values


def test_a_run_shows_neither_the_value_nor_its_length_nor_that_it_was_used_before():
    first, again, shorter = (sealed({"TOKEN": value}).values for value in ("x" * 40, "x" * 40, "x"))

    assert b"xxxx" not in base64.b64decode(first)
    assert first[-100:] != again[-100:]
    assert len(first) == len(shorter)


def test_only_its_key_and_its_owner_open_it_and_only_as_it_was():
    good, other = sealed({"TOKEN": "value"}), sealed({"TOKEN": "other"})
    raw = base64.b64decode(good.values)
    flipped = [raw[:at] + bytes([raw[at] ^ 1]) + raw[at + 1 :] for at in range(len(raw))]
    changed = [
        *(replace(good, values=base64.b64encode(one).decode()) for one in flipped),
        replace(good, values=other.values),
        replace(good, values="not base64 é"),
        replace(good, names=("TPU_WORKER_ID",)),
    ]

    for one, key, owner in [(good, bytes(32), "a"), (good, KEY, "b"), *((one, KEY, "a") for one in changed)]:
        with pytest.raises(BrokenSeal):
            one.open(key, owner)
