"""Turn whatever a plugin does wrong, hanging included, into an error of its own run."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf
from time import monotonic

from testbed.errors import explained

DEADLINE = 1800.0  # seconds, by default


class Hung(BaseException):
    """Not an `Exception`, which a plugin's own loop might swallow."""


class _Watch(threading.local):
    since = inf
    """When the code under `contained` last showed progress."""


_watch = _Watch()


@contextmanager
def contained(report: Callable[[str], object]) -> Iterator[None]:
    _watch.since = monotonic()
    try:
        yield
    except (Exception, SystemExit, Hung) as error:
        _watch.since = inf
        report(explained(error))
    finally:
        _watch.since = inf


def patience(deadline: float) -> float:
    """How long to wait for workers, who cannot interrupt a hang in native code themselves."""
    return 4 * deadline + 30


def still_going() -> None:
    """Long training is no hang, as long as it takes steps."""
    if _watch.since < inf:
        _watch.since = monotonic()


@contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """Interrupt `contained` code that shows no progress for so long. Only main threads can."""

    def check(*_: object) -> None:
        if monotonic() - _watch.since > seconds:
            raise Hung(f"no progress for {seconds:g} s. If that is normal, raise --deadline.")

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGALRM, check)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds / 4, seconds / 4)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)
