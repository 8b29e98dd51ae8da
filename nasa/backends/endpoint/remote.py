"""A model behind an endpoint: asking it side by side, resuming a run, and telling whether it is still the same."""

import math
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from statistics import fmean

import numpy as np

from nasa.backends.endpoint.cache import RunCache, digest
from nasa.backends.endpoint.connection import Connection, Refusal, TopTokens
from nasa.backends.endpoint.prompts import query_of
from nasa.core.errors import ChangedModelError, EndpointError, PromptError
from nasa.core.runs import Tick, raise_if_cancelled, run_resource, silent
from nasa.delta.manifest import EndpointRecord, ProbeAnswer
from nasa.prompting.prompts import Prompt

_SAME_MODEL = 0.15
"""The mean change in log-odds, beyond the server's own noise, up to which a delta still fits."""
_SAME_ANSWERS = 0.02
"""The change up to which saved answers are used again. It is strict, since doubting them costs only requests."""
_NOISE_MARGIN = 3
_TOO_LONG = re.compile(r"^answered 413|context[ _](length|size|window)|maximum (model|context) length|too long", re.I)
_POLL_SECONDS = 0.1
_GRACE_SECONDS = 2
_SPOT_CHECKS = 8
"""The most saved answers of one call that are asked for again before the rest are trusted."""
_ANSWERS_PER_SPOT_CHECK = 16


class RemoteModel:
    """The state that all back ends on one served model share. Any number of threads may use it."""

    def __init__(self, connection: Connection, probes: Sequence[Prompt]) -> None:
        """Find a request that the server takes for the fixed items' prompts, or raise its `Refusal`."""
        self._probes = probes
        connection.negotiate(query_of(self._probes[0]))

        self._connection = connection
        self._settings = connection.settings
        self._pool = ThreadPoolExecutor(self._settings.concurrency, "endpoint")
        self._checking = threading.Lock()

        # Answers depend a little on what else is in the server's batch. Asking together and then singly measures that.
        answers = _summarise(self._send(self._probes))
        self._latest = [self._send([probe])[0] for probe in self._probes]
        self._checked_at = time.monotonic()
        self.record = EndpointRecord(api=connection.dialect.api, answers=answers, noise=_change(answers, self._latest))

    def ask(self, prompts: Sequence[Prompt], tick: Tick) -> list[TopTokens]:
        """Return each prompt's likeliest first tokens. Within a workflow, they are saved until it has finished."""
        if (cache := run_resource(self, self._run)) is None:
            return self._send(prompts, tick)
        cache.asked += len(prompts)
        keys = [digest(self._connection.dialect.body(query_of(prompt))) for prompt in prompts]
        by_key = dict(zip(keys, prompts, strict=True))
        known = cache.find(by_key, own=True) | self._inherit(cache, by_key)

        missing = [key for key in by_key if key not in known]
        fresh = self._send(
            [by_key[key] for key in missing],
            lambda done, total: tick(len(prompts) - total + done, len(prompts)),
            lambda row, top: cache.put(missing[row], top),
        )
        known.update(zip(missing, fresh, strict=True))
        return [known[key] for key in keys]

    def moved_from(self, record: EndpointRecord) -> float | None:
        """Return how far the model's latest answers are from a record's, if that is too far for one model."""
        moved = _change(record.answers, self._latest)
        return moved if moved > _SAME_MODEL + _NOISE_MARGIN * max(record.noise, self.record.noise) else None

    def probe(self, *, force: bool = False) -> list[TopTokens]:
        """Return the answers to the fixed items, and renew them first if they are too old and nobody else is at it."""
        is_due = force or time.monotonic() - self._checked_at >= self._settings.check_seconds
        if is_due and self._checking.acquire(blocking=force):
            try:
                self._latest = self._send(self._probes)
                self._checked_at = time.monotonic()
            finally:
                self._checking.release()
        return self._latest

    @contextmanager
    def _run(self) -> Iterator[RunCache]:
        """Keep a workflow's answers, and at its end make sure that one model gave them all."""
        now = self.probe()
        identity = (self._connection.url, self._connection.name, self.record.api)
        with closing(RunCache(self._settings.cache, identity, _summarise(now), partial(self._agree, now))) as cache:
            yield cache
            self.probe(force=cache.asked > 1)  # a single decision is not worth eight more requests
            cache.drop_own()
        if moved := self.moved_from(self.record):
            raise ChangedModelError(
                f"The model behind {self._connection.name} changed while it was in use: its answers to {len(now)} "
                f"fixed items moved by {moved:.2f} in log-odds. Start again once the server has settled on one model."
            )

    def _inherit(self, cache: RunCache, prompts: dict[str, Prompt]) -> dict[str, TopTokens]:
        """Take over the answers of earlier runs, if the server still gives a sample of them."""
        saved = cache.find(prompts, own=False)
        if keys := list(saved):
            count = min(_SPOT_CHECKS, 1 + len(keys) // _ANSWERS_PER_SPOT_CHECK)
            sample = [keys[row] for row in np.linspace(len(keys) - 1, 0, count, dtype=int)]
            now = self._send([prompts[key] for key in sample])
            if not self._agree(now, _summarise(saved[key] for key in sample)):
                cache.drop_inherited()
                return {}
        for key, top in saved.items():
            cache.put(key, top)
        return saved

    def _agree(self, now: Sequence[TopTokens], before: Sequence[ProbeAnswer]) -> bool:
        return _change(before, now) <= _SAME_ANSWERS + _NOISE_MARGIN * self.record.noise

    def _send(
        self, prompts: Sequence[Prompt], tick: Tick = silent, save: Callable[[int, TopTokens], None] = silent
    ) -> list[TopTokens]:
        """Send the prompts side by side. Only a pool's worth is queued at a time, so that callers take turns."""
        stopped = threading.Event()
        rows = iter(range(len(prompts)))
        results = dict[int, TopTokens]()
        pending: set[Future[None]] = set()

        def send(row: int) -> None:
            results[row] = self._send_one(prompts[row], stopped)
            save(row, results[row])

        try:
            while True:
                room = self._settings.concurrency - len(pending)
                pending |= {self._pool.submit(send, row) for row in islice(rows, room)}
                if not pending:
                    return [results[row] for row in range(len(prompts))]
                done, pending = wait(pending, _POLL_SECONDS, FIRST_COMPLETED)
                for future in done:
                    future.result()
                raise_if_cancelled()
                tick(len(results), len(prompts))
        finally:
            stopped.set()
            if save is not silent:  # the answers that are on their way have been paid for
                wait(pending, _GRACE_SECONDS)

    def _send_one(self, prompt: Prompt, stopped: threading.Event) -> TopTokens:
        try:
            return self._connection.ask(query_of(prompt), stopped)
        except Refusal as refusal:
            item = "an item" if prompt.id is None else f"item {prompt.id}"
            if _TOO_LONG.search(str(refusal)):
                raise PromptError(f"The prompt of {item} is too long for the endpoint, which {refusal}.") from None
            raise EndpointError(f"{self._connection.subject} failed on {item}: it {refusal}.") from None


def _summarise(replies: Iterable[TopTokens]) -> tuple[ProbeAnswer, ...]:
    """Reduce each reply to the log-odds of its two likeliest tokens, which need not be label words."""
    answers = []
    for top in replies:
        first = top.tokens[0][0]
        second = next((token for token, _ in top.tokens if token != first), None)
        answers.append(ProbeAnswer(first=first, second=second, log_odds=_log_odds(top, first, second)))
    return tuple(answers)


def _change(before: Sequence[ProbeAnswer], now: Sequence[TopTokens]) -> float:
    """Return how far the log-odds have moved, on average."""
    if len(before) != len(now):
        return math.inf
    return fmean(
        abs(_log_odds(top, old.first, old.second) - old.log_odds) for old, top in zip(before, now, strict=True)
    )


def _log_odds(top: TopTokens, first: str, second: str | None) -> float:
    values: dict[str | None, float] = dict(reversed(top.tokens))
    return values.get(first, top.floor) - values.get(second, top.floor)
