"""Stopping a long-running command on Ctrl-C or SIGTERM."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def until_signalled() -> Iterator[None]:
    """Take Ctrl-C and SIGTERM as the ordinary end of the block."""

    def stop(*_: object) -> None:
        for number in _STOP_SIGNALS:  # a second signal ends the process at once
            signal.signal(number, signal.SIG_DFL)
        raise KeyboardInterrupt

    for number in _STOP_SIGNALS:
        signal.signal(number, stop)
    with suppress(KeyboardInterrupt):
        yield
