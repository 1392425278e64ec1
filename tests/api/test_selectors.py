import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpusystem.api.selectors import Selector
from tpusystem.model.errors import InvalidSpec

LABELS = {"team": "a", "example.com/size": "big", "empty": ""}


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("team=a", True),
        (" team == a , example.com/size=big ", True),
        ("team=a,team=b", False),
        ("team!=a", False),
        ("zone!=a", True),
        ("team in (b, a),empty=", True),
        ("team notin (a,b)", False),
        ("zone notin (a)", True),
        ("zone in (a)", False),
        ("empty,!zone", True),
        ("!team", False),
        ("zone=", False),
    ],
)
def test_it_means_what_kubectls_does_also_once_printed_or_stored(text, matches):
    selector = Selector.parse(text)

    for same in (selector, Selector.parse(str(selector)), Selector.model_validate(selector.to_resource())):
        same.check()
        assert same.matches(LABELS) == matches


@pytest.mark.parametrize(
    "text", ["", " ", "team=a,", "team:a", "team=a b", "!team=a", "a in ()", "a=" + "b" * 64]
)
def test_a_mistake_is_refused_and_never_selects_everything(text):
    with pytest.raises(InvalidSpec):
        Selector.parse(text)


@given(st.text(" ab=!,()in/.-", max_size=24) | st.text(max_size=24))
def test_any_text_is_a_selector_or_a_clear_error(text):
    try:
        selector = Selector.parse(text)
    except InvalidSpec:
        return
    assert str(selector)
