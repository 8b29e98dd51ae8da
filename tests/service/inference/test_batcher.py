import threading
from contextlib import closing, contextmanager
from unittest.mock import Mock

import pytest

from nasa.core.runs import raise_if_cancelled, silent, urgent_work
from service.inference.batcher import Batcher


class Doubler:
    def __init__(self):
        self.batches = []

    def run(self, numbers, tick):
        self.batches.append(list(numbers))
        if 13 in numbers:
            raise ValueError("unlucky")
        return [2 * number for number in numbers]


@pytest.fixture
def batcher():
    with closing(Batcher(observe=silent)) as running:
        yield running


@contextmanager
def busy(batcher):
    started, release = threading.Event(), threading.Event()
    batcher.submit(lambda *_: started.set() or [release.wait(30)], [0], 50)
    assert started.wait(30)
    yield
    release.set()


def test_requests_that_wait_together_run_together_by_model(batcher):
    one, other = Doubler(), Doubler()
    with busy(batcher):
        futures = [
            batcher.submit(one.run, [1, 2], 50),
            batcher.submit(other.run, [3], 50),
            batcher.submit(one.run, [4], 50),
        ]
    assert [future.result(30) for future in futures] == [[2, 4], [6], [8]]
    assert (one.batches, other.batches) == ([[1, 2, 4]], [[3]])


def test_a_request_that_fails_in_the_model_fails_alone(batcher):
    model = Doubler()
    with busy(batcher):
        before, bad, after = (batcher.submit(model.run, [number], 50) for number in (1, 13, 2))
    assert (before.result(30), after.result(30)) == ([2], [4])
    assert str(bad.exception(30)) == "unlucky"
    assert batcher.submit(model.run, [5], 50).result(30) == [10]


def test_a_cancelled_request_is_not_run(batcher):
    model = Doubler()
    with busy(batcher):
        batcher.submit(model.run, [1], 50).cancel()
        wanted = batcher.submit(model.run, [2], 50)
    assert (wanted.result(30), model.batches) == ([4], [[2]])


def test_a_request_that_is_cancelled_while_it_runs_is_stopped(batcher):
    started, cancelled, finished = threading.Event(), threading.Event(), []

    def run(numbers, tick):
        started.set()
        cancelled.wait(30)
        raise_if_cancelled()
        finished.append(numbers)

    future = batcher.submit(run, [1], 5000)
    assert started.wait(30)
    assert future.cancel()
    cancelled.set()
    assert (batcher.submit(Doubler().run, [2], 50).result(30), finished) == ([4], [])


def test_short_requests_pass_a_long_one_that_came_first(batcher):
    model = Doubler()
    with busy(batcher):
        futures = [batcher.submit(model.run, [number], tokens) for number, tokens in [(1, 5000), (2, 50), (3, 60)]]
    assert futures[0].result(30) == [2]
    assert model.batches == [[2, 3], [1]]


def test_a_short_request_runs_between_the_forward_passes_of_a_long_one(batcher):
    model = Doubler()

    def long(numbers, tick):
        short, other = batcher.submit(model.run, [2], 50), batcher.submit(model.run, [3], 5000)
        tick(1, 2)
        return [short.done(), other.done()]

    assert batcher.submit(long, [0, 1], 5000).result(30) == [True, False]


def test_an_endless_stream_of_short_requests_does_not_starve_a_long_one(batcher):
    shorts = []

    def short(numbers, tick):
        if not long.done() and len(shorts) < 100:
            shorts.append(batcher.submit(short, [0], 500))
        return numbers

    with busy(batcher):
        long = batcher.submit(lambda *_: [len(shorts)], [1], 5000)
        batcher.submit(short, [0], 500)
    assert 8 <= long.result(30)[0] <= 10


def test_callers_take_turns_and_a_light_one_shares_no_batch_with_a_heavy_one(batcher):
    model = Doubler()
    with busy(batcher):
        futures = [
            batcher.submit(model.run, [number] * 32, tokens, number)
            for number, tokens, count in [(1, 500, 6), (2, 500, 4), (3, 20, 1)]
            for _ in range(count)
        ]
    assert all(future.result(30) for future in futures)
    assert [set(batch) for batch in model.batches] == [{3}, {1}, {2}, {1}, {2}, {1}]


def test_callers_with_like_loads_share_a_batch(batcher):
    model = Doubler()
    with busy(batcher):
        futures = [batcher.submit(model.run, [number], 50, number) for number in range(5)]
    assert (futures[-1].result(30), model.batches) == ([8], [[0, 1, 2, 3, 4]])


def at_a_layer():
    if work := urgent_work():
        work()


@pytest.mark.parametrize(
    ("running", "caller", "tokens", "is_answered"),
    [
        (900, "other", 50, True),
        (900, "other", 800, False),
        (900, "same", 50, False),
        (9000, "same", 50, True),
        (9000, "other", 2000, True),
        (9000, "other", 8000, False),
    ],
)
def test_a_batch_pauses_for_a_lighter_caller_and_a_long_one_for_a_short(batcher, running, caller, tokens, is_answered):
    def run(*_):
        arrived = batcher.submit(Doubler().run, [2], tokens, caller)
        at_a_layer()
        return [arrived.done()]

    assert batcher.submit(run, [0], running, "same").result(30) == [is_answered]


def test_a_batch_lends_a_caller_no_more_time_than_it_has_had(batcher, monkeypatch):
    clock = Mock(monotonic=Mock(return_value=0))
    monkeypatch.setattr("service.inference.batcher.time", clock)

    def take(seconds):
        clock.monotonic.return_value += seconds
        return [0]

    def run(*_):
        answered = []
        for own_seconds, caller in [(0, "a"), (0, "a"), (0, "b"), (10, "a")]:
            take(own_seconds)
            arrived = batcher.submit(lambda *_: take(5), [0], 50, caller)
            at_a_layer()
            answered.append(not arrived.cancel())
        return [answered]

    assert batcher.submit(run, [0], 900, "heavy").result(30) == [[True, False, True, True]]
