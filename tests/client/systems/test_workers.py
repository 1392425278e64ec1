import pytest

from tpusystem.client.systems.workers import Selection
from tpusystem.model.errors import InvalidSpec


def chosen(text):
    selection = Selection.parse(text)
    return [f"{index}/{id}" for index in range(2) for id in range(4) if selection.covers(index, id)]


def test_ids_ranges_and_slices():
    assert chosen("0, 2-3") == ["0/0", "0/2", "0/3"]
    assert chosen("3,1/0-1,3") == ["0/3", "1/0", "1/1", "1/3"]
    assert len(chosen("ALL")) == 8


@pytest.mark.parametrize("text", ["", "two", "3-1", "-1", "1/"])
def test_other_text_is_refused(text):
    with pytest.raises(InvalidSpec, match="names no workers"):
        Selection.parse(text)


def test_workers_must_exist_and_be_few_enough():
    Selection.parse("0-7").check(slices=1, hosts=2304)
    with pytest.raises(InvalidSpec, match="workers 0 to 3"):
        Selection.parse("4").check(slices=1, hosts=4)
    with pytest.raises(InvalidSpec, match="Name fewer"):
        Selection.parse("all").check(slices=1, hosts=2304)
