"""What counts as stuck. The tests turn the clock by hand."""

import threading
from contextlib import contextmanager, nullcontext

import pytest

from dolmpi.errors import InputError
from dolmpi.supervision.stalls import STUCK_SECONDS, StallDetector, stepping, stuck_seconds


@contextmanager
def held(clock, waited=(0, 0)):
    """A detector with a limit of 5 for a thread that stays in one call."""
    detectors, ready, release = [], threading.Event(), threading.Event()

    def gradient():
        with stepping(clock, waited) if clock else nullcontext():
            detectors.append(StallDetector(5))
            ready.set()
            release.wait()

    thread = threading.Thread(target=gradient)
    thread.start()
    ready.wait()
    try:
        yield detectors[0]
    finally:
        release.set()
        thread.join()


@pytest.mark.parametrize(
    ("is_stepping", "computes", "seconds"),
    [(True, False, 5), (True, True, 50), (False, False, 50), (False, True, None)],
)
def test_how_long_one_call_may_take(is_stepping, computes, seconds):
    with held([0] if is_stepping else None) as detector:
        assert next((at for at in range(200) if detector.check(1, computes)), None) == seconds


def test_a_rank_that_takes_steps_is_not_stuck():
    with held(clock := [0]) as detector:
        for second in range(200):
            clock[0] = second // 4
            assert detector.check(1, has_computed=False) is None


def test_a_rank_that_waits_in_an_exchange_is_not_the_stuck_one():
    with held([0], waited=(0, 1)) as detector:
        assert not any(detector.check(1, has_computed=True) for _ in range(200))


@pytest.mark.parametrize("text", ["5m", "-1", "nan", "0.1"])
def test_a_bad_limit_is_refused(text, monkeypatch):
    monkeypatch.setenv(STUCK_SECONDS, text)
    with pytest.raises(InputError, match=STUCK_SECONDS):
        stuck_seconds()
