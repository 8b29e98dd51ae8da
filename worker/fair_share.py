"""The rule by which callers share a bounded queue, of questions or of jobs."""

from collections.abc import Hashable, Mapping


def has_room(held: Mapping[Hashable, int], caller: Hashable, wanted: int, capacity: int) -> bool:
    """Return whether a caller may add to a queue, given what each caller that is in it holds.

    One caller may fill an empty queue. Once it is full, only a caller that would pass an equal share is refused. So the
    queue can run over its capacity until the others' excess has drained.
    """
    own = held.get(caller, 0)
    return not own or sum(held.values()) + wanted <= capacity or own + wanted <= capacity / len(held)
