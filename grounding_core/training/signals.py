"""Hearing SIGTERM without being ended by it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_sigterm() -> Iterator[threading.Event]:
    """The event is set when the signal comes. Python lets only the main thread listen."""
    heard = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield heard
        return
    before = signal.signal(signal.SIGTERM, lambda *_: heard.set())
    try:
        yield heard
    finally:
        signal.signal(signal.SIGTERM, before)
