from benchmarks.slices.spot_model import Change, SpotAttempt, billed, trace


def test_a_lost_attempt_keeps_what_it_saved_and_one_that_was_stopped_keeps_all():
    assert SpotAttempt(100, 129, slices=4, newest_pool_since=0, was_lost=True).trained() == 4 * 20
    assert SpotAttempt(100, 129, slices=3, newest_pool_since=0, was_lost=False).trained() == 3 * 27
    assert SpotAttempt(100, 129, slices=3, newest_pool_since=99, was_lost=False).trained() == 3 * 25
    assert SpotAttempt(100, 101, slices=3, newest_pool_since=99, was_lost=False).trained() == 0


def test_a_pool_is_billed_only_while_it_is_up():
    changes = [Change(10, 0, False), Change(30, 0, True), Change(50, 2, False), Change(90, 1, False)]

    assert billed(changes, [0, 1], minutes=100) == 80 + 90


def test_a_fifth_pool_leaves_the_trace_of_the_four_as_it_is():
    assert [change for change in trace(5, 480) if change.pool < 4] == trace(4, 480) != []


def test_with_local_checkpoints_a_loss_costs_under_a_minute_if_another_slice_has_them():
    def trained(slices):
        return SpotAttempt(0, 19.5, slices, -10, was_lost=True).trained(has_local_checkpoints=True)

    assert (trained(2), trained(1)) == (2 * 17 * 0.98, 10 * 0.98)
