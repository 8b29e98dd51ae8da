from contextlib import ExitStack, suppress

import pytest

from service.inference.queue import QuestionQueue
from worker.errors import OverloadedError


def test_a_full_queue_refuses_until_there_is_room():
    queue = QuestionQueue(10, 1, "waiting")
    with queue.admit(8, "a"), pytest.raises(OverloadedError, match="8 questions"), queue.admit(3, "a"):
        pass
    with queue.admit(400, "a"):
        assert queue.admitted == 400
    assert queue.admitted == 0


def test_a_full_queue_refuses_only_callers_that_have_their_share():
    queue = QuestionQueue(12, 1, "waiting")

    def fill(caller):
        before = queue.admitted
        for _ in range(20):
            with suppress(OverloadedError):
                held.enter_context(queue.admit(1, caller))
        return queue.admitted - before

    with ExitStack() as held:
        assert [fill(caller) for caller in "abca"] == [12, 6, 4, 0]
    with ExitStack() as held:
        assert fill("c") == 12
