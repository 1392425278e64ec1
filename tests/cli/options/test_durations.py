import pytest
import typer

from tpusystem_cli.options.durations import seconds


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        (0, ["0", "0s"]),
        (1, ["0.5", "0.1s"]),
        (90, [90, "90", " 90 ", "90 sec", "1.5m", "1m30s"]),
        (1800, ["30m", "30min", "30 Minutes", ".5h", "00:30:00"]),
        (3960, ["1.1h"]),
        (5400, ["1.5h", "1h30m", "1h 30m", "1hr30min", "1\u00a0hour 30 mins", "1:30:00"]),
        (129600, ["1.5d", "1-12:00:00"]),
        (604800, ["1w", "1 week", "7 days"]),
    ],
)
def test_spellings_of_one_duration_agree(expected, spellings):
    assert [seconds(text) for text in spellings] == [expected] * len(spellings)


@pytest.mark.parametrize("text", ["", "h", "-5m", "1h30", "1:30", "1,5h", "500ms", "1mo", "1e3", "9" * 5000])
def test_what_is_ambiguous_or_no_duration_is_refused(text):
    with pytest.raises(typer.BadParameter, match="Give each number a unit"):
        seconds(text)
