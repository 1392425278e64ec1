import pytest

from tpusystem.client.sweeps.sweep_values import check_use, cross, filled_in, parse_sweeps
from tpusystem.model.errors import InvalidSpec


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1e-3,3e-4", ["1e-3", "3e-4"]),
        (" 0.10 , 007 ", ["0.10", "007"]),
        ("0..2", ["0", "1", "2"]),
        ("-2..4..3,9", ["-2", "1", "4", "9"]),
        ("08..10", ["08", "09", "10"]),
        ("../data,a..b,k=v", ["../data", "a..b", "k=v"]),
        (""" "[1,2]", '0..2',"" """, ["[1,2]", "0..2", ""]),
        ("$(id);é,a b", ["$(id);é", "a b"]),
        ("a b;$(echo c){rate}", ["a b;$(echo c){rate}"]),
        ("1e-3", ["1e-3"]),
        ("-3", ["-3"]),
        ("2025-01-31", ["2025-01-31"]),
        ("16:9,2025-01,1/3,gemma-2-9b,4x4", ["16:9", "2025-01", "1/3", "gemma-2-9b", "4x4"]),
        ('"0-9","0:3","1 2"', ["0-9", "0:3", "1 2"]),
    ],
)
def test_values_stay_as_they_were_typed(text, values):
    assert parse_sweeps([f"x={text}"]) == {"x": values}


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        (["x"], "not a sweep"),
        (["x="], "empty value"),
        (["x=1,"], "empty value"),
        (["x=1", "x=2"], "swept twice"),
        (["x=3..1"], "upwards"),
        (["x=0..5..0"], "no range"),
        (["x=0.1..0.5"], "whole numbers"),
        (["x=0...2"], "no range"),
        (["x=0…2"], "no range"),
        (["x=[1,2]"], "in quotes"),
        (['x="a,b'], "in quotes"),
        (["x y=1"], "cannot be swept"),
        (["x=0..999999999999"], "1 to 1,000 runs"),
        (["x=1..40", "y=1..40"], "40 of x and 40 of y make 1,600"),
    ],
)
def test_a_mistake_is_named(texts, words):
    with pytest.raises(InvalidSpec, match=words):
        cross(parse_sweeps(texts))


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        *(
            (text, "x=0..9,")
            for text in ("0-9", "0:9", "{0..9}", "[0-9]", "0..=9", "0 to 9", "0\u20139", "9-0")
        ),
        ("range(3)", "x=0..2,"),
        ("7,0-4", "x=0..4,"),
        ("0:10:2", "x=FIRST..LAST[..STEP]"),
        ("0-9%4", "x=FIRST..LAST[..STEP]"),
        ("1e-4-1e-3", "x=FIRST..LAST[..STEP]"),
        *((text, "'x=1e-3,3e-4'") for text in ("1e-3 3e-4", "1e-3;3e-4", "1e-3\n3e-4", "[1e-3 3e-4]")),
        ("small large", "'x=small,large'"),
        ("0,1 2", "'x=1,2'"),
    ],
)
def test_a_range_or_list_in_another_tools_spelling_is_not_taken_as_one_value(text, meant):
    item = text.rpartition(",")[2]

    with pytest.raises(InvalidSpec) as refusal:
        parse_sweeps([f"x={text}"])

    assert f"Write {meant}" in str(refusal.value)
    assert str(refusal.value).endswith(f"""in quotes: {f'x="{item}"'!r}.""")
    assert parse_sweeps([f'x="{item}"']) == {"x": [item]}


def test_they_are_crossed_with_the_last_changing_fastest():
    assert [list(point.values()) for point in cross({"lr": [0.5, 1e-5], "seed": range(2)})] == [
        ["0.5", "0"],
        ["0.5", "1"],
        ["1e-05", "0"],
        ["1e-05", "1"],
    ]


def test_one_string_is_not_swept_letter_by_letter():
    with pytest.raises(InvalidSpec, match="must be a list"):
        cross({"model": "small"})


def test_only_swept_names_are_filled_in_and_only_once():
    fields = {"command": ["--a={a}", "{c} {1: 2} ${a}"], "env": [{"name": "B", "value": "{b}/{a}"}]}

    assert filled_in(fields, {"a": "{b}", "b": r"\1"}) == {
        "command": ["--a={b}", "{c} {1: 2} ${a}"],
        "env": [{"name": "B", "value": r"\1/{b}"}],
    }


def test_a_setup_gets_the_values_as_the_command_does():
    fields = {"command": ["train"], "setup": ["sh", "-c", "make {k}"]}

    check_use(fields, [{"k": "1"}])
    assert filled_in(fields, {"k": "1"})["setup"] == ["sh", "-c", "make 1"]
    with pytest.raises(InvalidSpec, match="A shell would read"):
        check_use(fields, [{"k": "a; b"}])


def test_a_name_that_is_not_used_is_refused():
    with pytest.raises(InvalidSpec, match=r"Write \{lr\} in the command"):
        check_use({"command": ["train", "{rl}"]}, [{"lr": "1"}])


@pytest.mark.parametrize("shell", [["sh", "-c"], ["env", "/bin/bash", "-lc", "-e"]])
def test_no_shell_gets_to_read_a_value(shell):
    points = [{"x": "1e-3"}, {"x": "a; b"}]

    check_use({"command": [*shell, "train {x}"]}, points[:1])
    check_use({"command": [*shell, 'train "$1"', "name", "{x}"]}, points)
    with pytest.raises(InvalidSpec, match="A shell would read"):
        check_use({"command": [*shell, "train {x}"]}, points)
