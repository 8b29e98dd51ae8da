"""A model behind an endpoint: asking it side by side, resuming a run, and telling whether it is still the same."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from statistics import fmean

import numpy as np

from nasa.backends.endpoint.cache import RunCache, digest
from nasa.backends.endpoint.connection import TOO_LONG, Connection, ItemRefusal, Refusal
from nasa.backends.endpoint.dialect import Dialect
from nasa.backends.endpoint.prompts import query_of
from nasa.backends.endpoint.replies import Reply, entries_of
from nasa.core.errors import ChangedModelError, EndpointError, PromptError
from nasa.core.runs import Tick, raise_if_cancelled, run_resource, silent
from nasa.delta.manifest import EndpointRecord, ProbeAnswer
from nasa.prompting.prompts import Prompt

_SAME_MODEL = 0.15
"""The mean change in log-odds, beyond the server's own noise, up to which a delta still fits."""
_SAME_ANSWERS = 0.02
"""The change up to which saved answers are used again. It is strict, since doubting them costs only requests."""
_NOISE_MARGIN = 3
_POLL_SECONDS = 0.1
_PROBE_TOKENS = 512
_GRACE_SECONDS = 2
_SPOT_CHECKS = 8
"""The most saved answers of one call that are asked for again before the rest are trusted."""
_ANSWERS_PER_SPOT_CHECK = 16


class RemoteModel:
    """The state that all back ends on one served model share. Any number of threads may use it."""

    def __init__(self, connection: Connection, probes: Sequence[Prompt], *, by_text: bool = False) -> None:
        """Find a request that the server takes for the fixed items' prompts, or raise its `Refusal`.

        With `by_text` it has no log-probabilities, so its replies are read as text, and show no change of its model.
        """
        self._query = query_of(probes[0])
        dialect = Dialect.for_first_token(connection.name, self._query, connection.settings.top_logprobs)
        self.dialect = dialect.for_whole_reply(0, None) if by_text else dialect
        connection.negotiate(self.dialect, self._query)

        self._probes = () if by_text else probes
        self._reasoning: Dialect | None = None
        self._connection = connection
        self._settings = connection.settings
        self._pool = ThreadPoolExecutor(self._settings.concurrency, "endpoint")
        self._checking = threading.Lock()

        # Answers depend a little on what else is in the server's batch. Asking together and then singly measures that.
        answers = _summarise(self._send(self._probes, self.dialect))
        self._latest = [self._send([probe], self.dialect)[0] for probe in self._probes]
        self._checked_at = time.monotonic()
        self.record = EndpointRecord(api=self.dialect.api, answers=answers, noise=_change(answers, self._latest))

    def reasoning_dialect(self, tokens: int) -> Dialect:
        """Return the request that lets the model reason. A fixed item shows whether it has a thinking mode."""
        if self._reasoning is None:
            dialect = self.dialect.for_whole_reply(self.dialect.top, max(tokens, _PROBE_TOKENS))
            reply, body = self._connection.negotiate(dialect, self._query)
            top = dialect.top if entries_of(body) else 0
            self._reasoning = replace(dialect, top=top, reasons_aloud=not reply.has_thought)
        return replace(self._reasoning, length=tokens)

    def ask(self, prompts: Sequence[Prompt], tick: Tick, dialect: Dialect) -> list[Reply]:
        """Return each prompt's reply. Within a workflow, they are saved until it has finished."""
        if (cache := run_resource(self, self._run)) is None:
            return self._send(prompts, dialect, tick)
        cache.asked += len(prompts)
        keys = [digest([dialect.body(query_of(prompt)), dialect.words]) for prompt in prompts]
        by_key = dict(zip(keys, prompts, strict=True))
        known = cache.find(by_key, own=True) | self._inherit(cache, by_key, dialect)

        missing = [key for key in by_key if key not in known]
        fresh = self._send(
            [by_key[key] for key in missing],
            dialect,
            lambda done, total: tick(len(prompts) - total + done, len(prompts)),
            lambda row, reply: cache.put(missing[row], reply),
        )
        known.update(zip(missing, fresh, strict=True))
        return [known[key] for key in keys]

    def moved_from(self, record: EndpointRecord) -> float | None:
        """Return how far the model's latest answers are from a record's, if that is too far for one model."""
        moved = _change(record.answers, self._latest)
        return moved if moved > _SAME_MODEL + _NOISE_MARGIN * max(record.noise, self.record.noise) else None

    def probe(self, *, force: bool = False) -> list[Reply]:
        """Return the answers to the fixed items, and renew them first if they are too old and nobody else is at it."""
        is_due = force or time.monotonic() - self._checked_at >= self._settings.check_seconds
        if is_due and self._checking.acquire(blocking=force):
            try:
                self._latest = self._send(self._probes, self.dialect)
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

    def _inherit(self, cache: RunCache, prompts: dict[str, Prompt], dialect: Dialect) -> dict[str, Reply]:
        """Take over the answers of earlier runs, if the server still gives a sample of them."""
        saved = cache.find(prompts, own=False)
        # Reasoning seldom comes out the same twice. Where the fixed items' answers vouch for the model, they must do.
        if (keys := list(saved)) and not (dialect.words and self._probes):
            count = min(_SPOT_CHECKS, 1 + len(keys) // _ANSWERS_PER_SPOT_CHECK)
            sample = [keys[row] for row in np.linspace(len(keys) - 1, 0, count, dtype=int)]
            now = self._send([prompts[key] for key in sample], dialect)
            if not self._agree(now, _summarise(saved[key] for key in sample)):
                cache.drop_inherited()
                return {}
        for key, reply in saved.items():
            cache.put(key, reply)
        return saved

    def _agree(self, now: Sequence[Reply], before: Sequence[ProbeAnswer]) -> bool:
        return _change(before, now) <= _SAME_ANSWERS + _NOISE_MARGIN * self.record.noise

    def _send(
        self,
        prompts: Sequence[Prompt],
        dialect: Dialect,
        tick: Tick = silent,
        save: Callable[[int, Reply], None] = silent,
    ) -> list[Reply]:
        """Send the prompts side by side. Only a pool's worth is queued at a time, so that callers take turns."""
        stopped = threading.Event()
        results: dict[int, Reply] = {}

        def send(row: int) -> None:
            results[row] = self._send_one(prompts[row], dialect, stopped)
            save(row, results[row])

        rows = range(len(prompts))
        requests = (self._pool.submit(send, row) for row in rows)
        pending: set[Future[None]] = set()
        try:
            while pending := pending.union(islice(requests, self._settings.concurrency - len(pending))):
                done, pending = wait(pending, _POLL_SECONDS, FIRST_COMPLETED)
                for future in done:
                    future.result()
                raise_if_cancelled()
                tick(len(results), len(prompts))
            return [results[row] for row in rows]
        finally:
            stopped.set()
            if save is not silent:  # the answers that are on their way have been paid for
                wait(pending, _GRACE_SECONDS)

    def _send_one(self, prompt: Prompt, dialect: Dialect, stopped: threading.Event) -> Reply:
        try:
            return self._connection.ask(dialect, query_of(prompt), stopped)
        except ItemRefusal as refusal:
            return Reply(failure="refused", text=str(refusal))
        except Refusal as refusal:
            item = "an item" if prompt.id is None else f"item {prompt.id}"
            if TOO_LONG.search(str(refusal)):
                raise PromptError(f"The prompt of {item} is too long for the endpoint, which {refusal}.") from None
            raise EndpointError(f"{self._connection.subject} failed on {item}: it {refusal}.") from None


def _summarise(replies: Iterable[Reply]) -> tuple[ProbeAnswer, ...]:
    """Reduce each reply to the log-odds of its two likeliest tokens, which need not be label words."""
    answers = []
    for reply in replies:
        texts = iter(dict(reply.tokens))
        first = next(texts, "")
        second = next(texts, None)
        answers.append(ProbeAnswer(first=first, second=second, log_odds=_log_odds(reply, first, second)))
    return tuple(answers)


def _change(before: Sequence[ProbeAnswer], now: Sequence[Reply]) -> float:
    """Return how far the log-odds have moved, on average."""
    if len(before) != len(now):
        return math.inf
    moves = [abs(_log_odds(new, old.first, old.second) - old.log_odds) for old, new in zip(before, now, strict=True)]
    return fmean(moves) if moves else 0


def _log_odds(reply: Reply, first: str, second: str | None) -> float:
    values: dict[str | None, float] = dict(reversed(reply.tokens))
    return values.get(first, reply.floor) - values.get(second, reply.floor)
