from tpusystem_cli.views.quantities import long_time, share, short_time


def test_quantities_at_their_edges():
    assert [short_time(s) for s in (0, 0.00042, 0.9999, 1234.5)] == ["0ms", "0.42ms", "1s", "1234s"]
    assert [long_time(s) for s in (0, 60, 3599, 90000)] == ["0s", "1m", "59m59s", "1d1h"]
    assert [share(part, 1000) for part in (0, 1, 999, 1000)] == ["0%", "<1%", ">99%", "100%"]
