"""Stopping a command that stays up."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_STOPS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def until_signalled() -> Iterator[None]:
    """Take Ctrl-C and SIGTERM as the ordinary end of the block."""

    def stop(*_: object) -> None:
        for number in _STOPS:  # a second signal ends the process at once
            signal.signal(number, signal.SIG_DFL)
        raise KeyboardInterrupt

    for number in _STOPS:
        signal.signal(number, stop)
    with suppress(KeyboardInterrupt):
        yield
