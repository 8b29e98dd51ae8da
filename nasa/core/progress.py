"""The callbacks through which long work reports its progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""A callback that takes the stage's name, the units done and the units in the stage."""

Tick = Callable[[int, int], None]
"""A `Progress` that is bound to one stage."""


def silent(*_: object) -> None:
    """Report nothing."""
