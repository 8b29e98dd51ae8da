"""The `refit` workflow: fit a new delta to a served model's feedback and its original rows, and compare the two."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nasa.backends.base import Backend
from nasa.core.errors import DataError, OptionError
from nasa.core.items import Item, group_keys, item_hash, row_keys, unseen
from nasa.core.options import FitOptions
from nasa.core.runs import Progress, one_run
from nasa.data.dataset import Data, Dataset
from nasa.delta.file import Delta, seen_rows, write_delta
from nasa.delta.manifest import Rates
from nasa.methods.registry import AlignOptions
from nasa.predictor import Predictor
from nasa.reports.alignment import RefitReport, Rivals
from nasa.reports.evaluation import Verdict
from nasa.stats.budget import answers_needed
from nasa.stats.choice_metrics import draw_means
from nasa.tasks import chunks_for
from nasa.tasks.predicate import budget_needs
from nasa.workflows.align import accept, fit_delta
from nasa.workflows.like import judge_rivals
from nasa.workflows.revise import BUDGETS, with_budget
from nasa.workflows.sampling import shuffled
from nasa.workflows.source import ModelSource

FEEDBACK, RANDOM_SAMPLE = "feedback", "random sample"
"""The domains of the rows in a file of feedback."""
LEFT_OUT = "left out"
"""The domain of a long item that was split or cut in another way than the refit will read it."""
FEEDBACK_COLUMNS = "id=_id,label=_label,domain=_sample"
"""That file's own columns, under names that no field of a layout is likely to have."""
_TEST_SHARE = 0.25
_MIN_TEST = 5
_MAX_TEST = 300
MIN_FEEDBACK = round(_MIN_TEST / _TEST_SHARE)
_Items = tuple[Item, ...]


class RefitPlan(NamedTuple):
    train: Dataset
    budget: _Items
    test: _Items
    original_test: _Items
    notes: list[str]
    warnings: list[str]


def plan_refit(
    original: Dataset | None, test: Dataset | None, feedback: Dataset, seen: Collection[str], options: FitOptions
) -> RefitPlan:
    """Plan from the feedback, which is newest last, and the rows that the current delta was made from and tested on."""
    latest = {item_hash(item): item for item in feedback.items if item.domain != LEFT_OUT}
    fresh = shuffled(unseen(tuple(latest.values()), seen), options.seed)
    random = [item for item in fresh if item.domain == RANDOM_SAMPLE]
    chosen = [item for item in fresh if item.domain != RANDOM_SAMPLE]
    size = int(min(_TEST_SHARE * len(latest), _MAX_TEST, len(fresh)))
    if size < _MIN_TEST:
        raise DataError(
            f"Too little feedback to refit: {len(fresh)} distinct decisions have labels that the current model was not "
            f"fitted on, and about {MIN_FEEDBACK} are needed. A hundred work well."
        )
    budget = _budget_rows(random, options)
    random = random[len(budget) :]
    held_out = tuple((random if len(random) >= 2 * _MIN_TEST else [*random, *chosen])[:size])
    if not held_out:
        raise DataError("The error budget takes all the new feedback, which leaves none to compare on. Review more.")
    earlier = (item for item in (original.items if original else ()) if item.domain != LEFT_OUT)
    known = {item_hash(item): item for item in earlier if item_hash(item) not in latest}
    old_rows = unseen(
        [item for item in (*(test.items if test else ()), *known.values()) if item.label is not None], seen
    )
    old_test = old_rows[: _MAX_TEST if test else min(_MAX_TEST, int(_TEST_SHARE * len(known)))] if seen else ()

    rows = [
        replace(one, domain=FEEDBACK) if one.domain == RANDOM_SAMPLE else one
        for one in (*known.values(), *latest.values())
    ]
    apart = (*held_out, *budget, *old_test)
    keys = group_keys([*rows, *apart])
    taken = set(keys[len(rows) :])
    train = tuple(item for item, key in zip(rows, keys, strict=False) if key not in taken)
    warnings = [*(original.warnings if original else ())]
    if any(item.domain != RANDOM_SAMPLE for item in held_out):
        warnings.append(
            "Too few labels are from the random sample, so the comparison is also on rows that were picked. It "
            "is no estimate of the accuracy on your traffic."
        )
    if left_out := sum(item.domain == LEFT_OUT for item in feedback.items):
        warnings.append(
            f"{left_out} labelled decisions are left out, since their long contexts were split or cut in another way "
            "than this refit reads them."
        )
    notes = [*(original.notes if original else ())]
    if original and seen and not old_test:
        notes.append(
            "The current delta was fitted on all the original rows, so the two are not compared on that task. "
            "Name other rows of it as the test to do so."
        )
    name = ", ".join(one.name for one in (original, feedback) if one)
    return RefitPlan(Dataset(train, name, len(train)), budget, held_out, old_test, notes, warnings)


def _budget_rows(random: Sequence[Item], options: FitOptions) -> _Items:
    """Return the first four fifths of the random sample, or more if the error budget needs them."""
    needs: dict[Any, int] = {None: answers_needed(options.max_error)} if options.max_error else budget_needs(options)
    if not needs:
        return ()
    for rows in (random[: len(random) * 4 // 5], random):
        if not (missing := Counter(needs) - Counter(None if options.max_error else item.label for item in rows)):
            return tuple(rows)
    kinds = {False: "gold-No rows", True: "gold-Yes rows", None: "rows"}
    what = " and ".join(f"{count} more {kinds[label]}" for label, count in missing.items())
    raise DataError(
        f"An error budget is set only on the random sample of reviews, which needs {what}. Review more, or refit "
        "without the budget by setting it to null."
    )


@one_run()
def refit(
    source: ModelSource,
    data: Data,
    options: AlignOptions,
    progress: Progress,
    *,
    feedback: Data,
    test: Data,
    harm_data: Data,
    out: Path,
    journal: Path | None = None,
) -> RefitReport:
    """Fit a delta to `feedback` and to the original rows, which are `data`, and write it to `out`."""
    if options.examples:
        raise OptionError("A refit keeps the delta's worked examples, since new ones could show logged decisions.")
    original = source.dataset(data, options) if data else None
    held_out = source.test_set(test, options)
    labelled = source.dataset(feedback, options.model_copy(update={"limit": None}))
    plan = plan_refit(original, held_out, labelled, seen_rows(source.parsed_delta), options)

    current = source.load(progress)
    base = current.untuned
    fitting = options.model_copy(update=dict.fromkeys((*BUDGETS, "limit")))
    untuned = ModelSource.of(Predictor(base))
    delta, report, _ = fit_delta(untuned, plan.train, None, fitting, progress, harm_data, journal)
    delta, report = accept(delta, report, options)
    if plan.budget:
        delta = _with_sample_budget(base, delta, plan.budget, options, progress)
        evaluation = report.evaluation.model_copy(update={"delta": delta.id})
        report = report.model_copy(update={"delta": delta.id, "evaluation": evaluation})
    write_delta(delta, out)

    def compare(items: _Items, name: str) -> tuple[Rivals, Verdict, str]:
        merits = []
        for model in (current, Predictor(base, delta)):
            answers = model.answer_all(chunks_for(model, items, None), partial(progress, f"Comparing on {name}"))
            merits.append([answer.merit(item) for answer, item in zip(answers, items, strict=True)])
        draws = draw_means(np.array(merits, float), items, options.seed)
        return judge_rivals(draws, items, "The refit", "the current model")

    on_feedback, verdict, summary = compare(plan.test, "the feedback")
    on_original = compare(plan.original_test, "the original task")[0] if plan.original_test else None
    is_worse = bool(on_original and on_original.gain.high < 0)
    return RefitReport(
        model=base.name,
        delta=delta.id,
        current=current.delta_id,
        figure="mae" if plan.test[0].levels else "accuracy",
        feedback=on_feedback,
        original=on_original,
        verdict=verdict,
        summary=summary + " It is worse on the original task." * is_worse,
        alignment=report,
        notes=(*plan.notes, *report.notes),
        warnings=(*plan.warnings, *report.warnings),
    )


def _with_sample_budget(
    base: Backend, delta: Delta, rows: Sequence[Item], options: AlignOptions, progress: Progress
) -> Delta:
    """Set the error budget on randomly sampled rows, and record how the delta then answers those."""
    chunks = chunks_for(Predictor(base, delta), rows, None)
    delta = with_budget(base, delta, chunks, options, progress)[0].having_seen(row_keys(rows))
    outcomes = np.array(
        [one.outcome for one in Predictor(base, delta).answer_all(chunks, partial(progress, "Testing"))]
    )
    rates = delta.manifest.at_fitting
    assert rates
    shares = {
        "abstained": np.mean(outcomes == "abstain"),
        "yes": None if rates.yes is None else np.mean(outcomes == "yes"),
    }
    return delta.revised(at_fitting=Rates(**dict(rates) | shares))
