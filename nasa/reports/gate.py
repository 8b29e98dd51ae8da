"""The result of `gate`."""

from nasa.core.values import FrozenModel
from nasa.reports.evaluation import Flips
from nasa.reports.score import Subject
from nasa.reports.warnings import Result
from nasa.stats.choice_metrics import ChoiceMetrics
from nasa.stats.metrics import Metrics


class Check(FrozenModel):
    name: str
    """The limit's name, such as `max_bias`, or `max_bias:NAME` for one domain."""
    passed: bool
    value: float
    limit: float | None
    """The limit on `value`. It is null for a figure that is only reported."""
    low: float | None = None
    high: float | None = None
    """The upper end of the value's 95% interval. `low` is the lower end."""
    too_few_rows: bool = False
    """Whether that interval holds the limit, so that other rows of the same kind could give the other result."""
    rows_needed: int | None = None
    """About how many rows in all would tell. It is null where they do, and where the value is the limit itself."""
    undecided: bool = False
    """Whether the rows can neither pass nor fail it, as when a change is past its limit and may still be noise. Such a
    check has not `passed`."""
    message: str

    @property
    def outcome(self) -> str:
        if self.limit is None:
            return "reported"
        if self.undecided:
            return "cannot tell"
        return "failed" if not self.passed else "too few rows" if self.too_few_rows else "passed"


class MovedHead(FrozenModel):
    layer: int
    head: int
    before: float
    after: float
    """The head's NAS in the checked model. `before` is its NAS in the baseline."""


class Baseline(FrozenModel):
    model: str
    delta: str | None
    metrics: Metrics | ChoiceMetrics
    head_nas: list[list[float]]


class _Gate(Result):
    """A result that is true if the gate passed."""

    passed: bool
    summary: str
    moved_heads: tuple[MovedHead, ...]
    """The ten heads whose NAS moved most: from the baseline's, or in a series from `moved_from` to `moved_to`."""

    def __bool__(self) -> bool:
        return self.passed


class GateReport(_Gate, Subject):
    """The result for one model."""

    checks: tuple[Check, ...]
    data: str
    items: int
    metrics: Metrics | ChoiceMetrics
    head_nas: list[list[float]]
    baseline: Baseline | None
    flips: Flips | None

    @property
    def failed(self) -> bool:
        """Whether a check failed. If none did and the gate has not passed, the rows could not tell."""
        return any(check.outcome == "failed" for check in self.checks)


class CheckpointResult(FrozenModel):
    model: str
    step: int | None
    """The number at the end of its name, if there is one."""
    report: GateReport | None
    error: str | None
    """Why it could not be measured."""

    @property
    def outcome(self) -> str:
        if self.report is None:
            return "not measured"
        if not self.report.passed:
            return "failed" if self.report.failed else "cannot tell"
        return "too few rows" if any(check.too_few_rows for check in self.report.checks) else "passed"


class GateSeries(_Gate):
    """The result for several checkpoints, which passes if they all do."""

    first_failed: str | None
    checkpoints: tuple[CheckpointResult, ...]
    moved_from: str | None
    moved_to: str | None

    @property
    def failed(self) -> bool:
        return self.first_failed is not None

    @property
    def model(self) -> str:
        return f"{len(self.checkpoints)} checkpoints"

    @property
    def figures(self) -> dict[str, list[Check | None]]:
        """Return each check over the checkpoints. A domain's is listed only if some checkpoint fails it."""
        by_name = [{c.name: c for c in one.report.checks} if one.report is not None else {} for one in self.checkpoints]
        names = (name for checks in by_name for name, check in checks.items() if ":" not in name or not check.passed)
        return {name: [checks.get(name) for checks in by_name] for name in names}


AnyGateReport = GateReport | GateSeries
