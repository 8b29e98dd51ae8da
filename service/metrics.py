"""The service's Prometheus metrics."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy.exc import SQLAlchemyError

from nasa.reports.answers import AnyAnswer
from nasa.schemas.jobs import JOB_TYPES, Status
from service.traffic.drift import drift_of
from service.traffic.recorder import Recorder
from worker.store import Store
from worker.timer import FAILURES

_LATENCIES = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 400)
_LEVELS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_DECISIONS = ("yes", "no", "abstain", "answer")
_MAX_MODELS = 200
"""The most model names that have series. Those of the name that has gone unused for longest are dropped."""


class Metrics(Collector):
    def __init__(self, store: Store, recorder: Recorder) -> None:
        self._store = store
        self._recorder = recorder
        self._models: OrderedDict[str, None] = OrderedDict()
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(self)

        self.requests = Histogram(
            "nasa_request_seconds",
            "Time to answer.",
            ["method", "route", "status"],
            buckets=_LATENCIES,
            registry=registry,
        )
        self.caller_requests = Histogram(
            "nasa_caller_request_seconds",
            "Time to answer each named key.",
            ["caller", "status"],
            buckets=_LATENCIES,
            registry=registry,
        )
        self._asked = Counter("nasa_caller_answers", "Answers to each named key.", ["caller"], registry=registry)
        self.batches = Histogram("nasa_batch_questions", "Questions run together.", buckets=_SIZES, registry=registry)
        self.queued = Gauge("nasa_queued_questions", "Questions waiting or being answered.", registry=registry)
        self._decisions = Counter(
            "nasa_decisions", "Answers, for the Yes rate.", ["model", "decision"], registry=registry
        )
        self._flagged = Counter("nasa_out_of_domain", "Items unlike the training rows.", ["model"], registry=registry)
        self._by_fallback = Counter(
            "nasa_fallback_answers", "Answers that a fallback gave.", ["model"], registry=registry
        )
        self.fallback_failures = Counter(
            "nasa_fallback_failures", "Items for a fallback that was down or full.", registry=registry
        )
        self._confidence = Histogram(
            "nasa_confidence", "Of each answer.", ["model"], buckets=_LEVELS, registry=registry
        )

    def record_answers(self, model: str, answers: Sequence[AnyAnswer], caller: str | None) -> None:
        if caller:
            self._asked.labels(caller).inc(len(answers))
        self._keep_series(model)
        outcomes = [answer.outcome for answer in answers]
        for decision in _DECISIONS:
            self._decisions.labels(model, decision).inc(outcomes.count(decision))
        self._flagged.labels(model).inc(sum(bool(answer.out_of_domain) for answer in answers))
        self._by_fallback.labels(model).inc(sum(answer.answered_by == "fallback" for answer in answers))
        for confidence in filter(None, (answer.confidence for answer in answers)):
            self._confidence.labels(model).observe(confidence)

    def collect(self) -> Iterator[Metric]:
        """Yield the metrics that are read at each scrape."""
        yield CounterMetricFamily("nasa_decision_log_dropped", "Entries that were lost.", self._recorder.dropped)
        failed = CounterMetricFamily("nasa_background_failures", "Failed rounds of background tasks.", labels=["task"])
        for task, count in FAILURES.copy().items():
            failed.add_metric([task], count)
        yield failed

        with suppress(SQLAlchemyError):  # the other metrics matter most when the database is down
            counts = self._store.jobs.counts()
            jobs = GaugeMetricFamily("nasa_jobs", "Stored jobs.", labels=["type", "status"])
            for labels in product(JOB_TYPES, get_args(Status)):
                jobs.add_metric(labels, counts.get(labels, 0))
            yield jobs

            drifted = GaugeMetricFamily("nasa_drift", "1 if the last decisions have drifted.", labels=["model"])
            recent = GaugeMetricFamily("nasa_recent_share", "In the last decisions.", labels=["model", "of"])
            fitted = GaugeMetricFamily("nasa_fitted_share", "When the delta was fitted.", labels=["model", "of"])
            for drift in drift_of(self._store, None, 7, with_history=False, most=_MAX_MODELS):
                drifted.add_metric([drift.model], drift.drifted)
                for family, rates in ((recent, drift.recent), (fitted, drift.at_fitting)):
                    for name, share in rates or ():
                        if name != "items" and share is not None:
                            family.add_metric([drift.model, name], share)
            yield from (drifted, recent, fitted)

    def _keep_series(self, model: str) -> None:
        self._models[model] = None
        self._models.move_to_end(model)
        if len(self._models) > _MAX_MODELS:
            oldest, _ = self._models.popitem(last=False)
            for decision in _DECISIONS:
                self._decisions.remove(oldest, decision)
            self._flagged.remove(oldest)
            self._by_fallback.remove(oldest)
            self._confidence.remove(oldest)
