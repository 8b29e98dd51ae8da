import threading
from contextlib import closing, contextmanager

import pytest

from service.inference.batcher import Batcher
from worker.errors import OverloadedError


class Doubler:
    def __init__(self):
        self.batches = []

    def run(self, numbers):
        self.batches.append(list(numbers))
        if 13 in numbers:
            raise ValueError("unlucky")
        return [2 * number for number in numbers]


@pytest.fixture
def batcher():
    with closing(Batcher(capacity=10)) as running:
        yield running


@contextmanager
def busy(batcher):
    started, release = threading.Event(), threading.Event()
    batcher.submit(lambda prompts: started.set() or [release.wait(30)], [0])
    assert started.wait(30)
    yield
    release.set()


def test_requests_that_wait_together_run_together_by_model(batcher):
    one, other = Doubler(), Doubler()
    with busy(batcher):
        futures = [batcher.submit(one.run, [1, 2]), batcher.submit(other.run, [3]), batcher.submit(one.run, [4])]
    assert [future.result(30) for future in futures] == [[2, 4], [6], [8]]
    assert (one.batches, other.batches) == ([[1, 2, 4]], [[3]])


def test_a_request_that_fails_in_the_model_fails_alone(batcher):
    model = Doubler()
    with busy(batcher):
        before, bad, after = (batcher.submit(model.run, [number]) for number in (1, 13, 2))
    assert (before.result(30), after.result(30)) == ([2], [4])
    assert str(bad.exception(30)) == "unlucky"
    assert batcher.submit(model.run, [5]).result(30) == [10]


def test_a_cancelled_request_is_not_run(batcher):
    model = Doubler()
    with busy(batcher):
        batcher.submit(model.run, [1]).cancel()
        wanted = batcher.submit(model.run, [2])
    assert (wanted.result(30), model.batches) == ([4], [[2]])


def test_a_full_queue_refuses_until_there_is_room(batcher):
    with batcher.admit(8), pytest.raises(OverloadedError, match="8 questions"), batcher.admit(3):
        pass
    with batcher.admit(400):
        pass
