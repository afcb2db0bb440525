"""When state is moved, and when survivors make way. The tests turn the clock by hand."""

from types import SimpleNamespace

import pytest

from dolmpi.runtime import pacing, shortfall


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now, process_time=lambda: 1.0)
    for module in (pacing, shortfall):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(shortfall.notifications, "started", -2.0)
    return clock


@pytest.mark.parametrize(("cost", "moves"), [(0.001, 1000), (0.1, 200), (5, 4), (50, 0)])
def test_moves_take_their_share_of_the_time_and_no_more(cost, moves, clock):
    pace, count = pacing.Pace(0.02, least_seconds=1), 0
    pace.costs = [cost]
    while clock.now < 1001:
        clock.now += 0.125
        if pace.is_due():
            with pace.moving():
                clock.now, count = clock.now + cost, count + 1
    assert count == pytest.approx(moves, rel=0.02) and count * cost <= 0.02 * clock.now


@pytest.mark.parametrize(
    ("slowdown", "steps_left", "seconds"),
    [(2, 10**6, 1), (2, 100, None), (1.2, 10**6, 12), (1.05, 10**6, None), (2, None, 8)],
)
def test_survivors_make_way_only_if_that_saves_time(slowdown, steps_left, seconds, clock):
    watch = shortfall.Shortfall()
    for step in range(0, 500, 10):
        assert not watch.calls_for_restart(step, steps_left)
        clock.now += 0.1
    watch.note_death()
    died, found = clock.now, None
    for step in range(500, 2000, 10):
        if found is None and watch.calls_for_restart(step, steps_left):
            found = clock.now - died
        clock.now += 0.1 * slowdown
    assert found == (seconds and pytest.approx(seconds, abs=0.3))
