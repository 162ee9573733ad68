"""SIGINT and SIGTERM as a request to save and stop."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STOPS = (signal.SIGINT, signal.SIGTERM)
_ECHO = 1  # seconds within which a second signal is the same one, sent to the process and to its group


class _Request:
    """One for the process, as its signal handlers are."""

    def __init__(self) -> None:
        self.number: int | None = None
        self.patient = True
        self._first = math.inf

    def __bool__(self) -> bool:
        return self.number is not None

    def note(self, number: int, _: FrameType | None = None) -> None:
        if self.number is None:
            self.number, self._first = number, time.monotonic()

    def note_or_insist(self, number: int, _: FrameType | None) -> None:
        self.note(number)
        if not self.patient or (number == signal.SIGINT and time.monotonic() > self._first + _ECHO):
            raise KeyboardInterrupt


requested = _Request()


@contextmanager
def deferred() -> Iterator[None]:
    """Within the block a signal only sets `requested`, and takes effect afterwards. A second Ctrl-C does not wait."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handlers = {number: signal.signal(number, requested.note_or_insist) for number in STOPS}
    try:
        yield
    except KeyboardInterrupt:
        if not requested:
            raise
    finally:
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        caught, requested.number = requested.number, None
    if caught is not None:
        signal.raise_signal(caught)
        raise KeyboardInterrupt  # if the caller's own handler returned


@contextmanager
def impatient() -> Iterator[None]:
    """For work within `deferred` that has nothing to save."""
    requested.patient = False
    try:
        yield
    finally:
        requested.patient = True
