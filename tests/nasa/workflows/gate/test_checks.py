import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt

import nasa
from nasa import DataError, Item, OptionError, Template
from nasa.backends.base import Capability, Predictions
from nasa.core.options import GateOptions
from nasa.data.dataset import Dataset
from nasa.prompting.prompts import Prompt
from nasa.reports.html import render
from nasa.stats import uncertainty
from nasa.workflows.gate.checks import gate
from nasa.workflows.gate.summaries import junit, markdown
from tests.synthetic import SyntheticBackend

COUNT = 600
LABELS = np.arange(COUNT) % 2 == 0
LOGIT = np.random.default_rng(0).normal(size=COUNT) + 1.5 * (LABELS - 0.5)
HOSTILE = "<script>alert(1)</script> [a](http://x) **b** | `c` www.x.org \x1b[31m\n# d"


def dataset(count=COUNT, name="rows", labelled=True):
    items = [Item(f"{row} {name}?", label=bool(LABELS[row]) if labelled else None, id=row) for row in range(count)]
    return Dataset(tuple(items), name, count)


def score(data, logit=LOGIT, nas=(1.0, 2.0), template=None, model="m", mass=1.0):
    """Score a model that gives these logits, and this NAS for every item."""

    def predict(prompts, **_):
        rows = [int(prompt.text.split()[0]) for prompt in prompts]
        return Predictions(logit[rows], np.full(len(rows), mass), np.tile(nas, (len(rows), 1, 1)))

    backend = SyntheticBackend().with_template(template or Template())
    backend.encode = lambda items: [Prompt(item.id, item.question, (0,)) for item in items]
    backend.name, backend.predict, backend.capabilities = model, predict, {Capability.NAS}
    return nasa.Model(backend).score(data, one_order=True)


def judged(logit=LOGIT, nas=(1.0, 2.0), data=None, old=LOGIT, **limits):
    data = data or dataset()
    baseline = None if old is None else score(data, old)
    return gate(score(data, logit, nas, model=data.name), data, GateOptions(**limits), baseline, 0)


def failures(report):
    assert report.passed == all(check.passed for check in report.checks)
    return [check.name for check in report.checks if not check.passed]


def test_a_model_passes_against_its_own_score():
    report = judged()
    assert (failures(report), report.moved_heads, report.flips.count) == ([], (), 0)
    assert [check.name for check in report.checks] == ["max_bias_increase", "max_auroc_drop", "max_nas_increase"]


@pytest.mark.parametrize("shift", [-0.5, 0.5])
def test_a_bias_that_grew_to_either_side_fails_and_one_that_shrank_passes(shift):
    assert failures(judged(LOGIT + shift)) == ["max_bias_increase"]
    assert failures(judged(LOGIT + shift, max_bias_increase=0.6)) == []
    assert failures(judged(LOGIT, old=LOGIT + shift)) == []


def test_a_worse_ranking_fails():
    assert failures(judged(LOGIT - 0.6 * (LABELS - 0.5))) == ["max_auroc_drop"]


def test_a_change_past_the_limit_that_may_be_noise_neither_passes_nor_fails():
    old = np.where(LABELS, 1.0, -1.0)
    new = np.append(-1.0, old[1:])
    report = judged(new, data=dataset(20), old=old)
    check = report.checks[0]
    assert (check.outcome, check.value, check.low) == ("cannot tell", pytest.approx(0.1), 0)
    assert (report.passed, report.failed) == (False, False)
    assert re.search(r"cannot tell.* about \d+ are needed", report.summary)
    assert ElementTree.fromstring(junit(report))[0].get("errors") == "2"
    assert judged(new, data=dataset(20), old=old, strict=True).failed


def test_no_overall_figure_past_its_limit_passes_on_24_rows():
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(30):
        report = judged(LOGIT + 2 * rng.normal(size=COUNT), data=dataset(24))
        is_past = any(check.limit is not None and round(check.value, 12) > check.limit for check in report.checks)
        assert report.passed != is_past
        outcomes.add((report.passed, report.failed))
    assert outcomes == {(True, False), (False, True), (False, False)}


def test_an_unchanged_model_with_rounding_noise_passes_on_300_rows():
    rng = np.random.default_rng(0)
    assert sum(judged(LOGIT + 0.05 * rng.normal(size=COUNT), data=dataset(300)).passed for _ in range(20)) >= 19


def test_a_rise_in_nas_is_reported_with_its_heads_and_fails_only_past_a_limit():
    report = judged(nas=(1.0, 52.0))
    assert (failures(report), report.checks[-1].value, report.checks[-1].limit) == ([], 50, None)
    assert [(head.head, head.before, head.after) for head in report.moved_heads] == [(1, 2, 52)]
    assert "| 0.1 | +2.00 | +52.00 | +50.00 |" in markdown(report)
    assert failures(judged(nas=(1.0, 52.0), max_nas_increase=49)) == ["max_nas_increase"]


@pytest.mark.parametrize(
    ("name", "passing", "failing"),
    [
        ("max_bias", 0.9, 0.2),
        ("max_nas", -7, -9),
        ("min_f1", 0.5, 0.9),
        ("min_auroc", 0.8, 0.9),
        ("max_ece", 0.5, 0),
        ("min_accuracy", 0.6, 0.8),
        ("max_false_accept", 0.7, 0.5),
        ("max_false_reject", 0.1, 0.01),
    ],
)
def test_each_absolute_limit_can_pass_and_fail(name, passing, failing):
    favours_yes = {"logit": LOGIT + 1, "nas": (-4.0, -4.0), "old": None}
    assert failures(judged(**favours_yes, **{name: passing})) == []
    assert failures(judged(**favours_yes, **{name: failing})) == [name]


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"old": None}, OptionError, "nothing to check"),
        ({"old": None, "max_bias": 1, "max_auroc_drop": 1}, OptionError, "Give --baseline"),
        ({"data": dataset(labelled=False), "max_nas": 9}, DataError, "both labels"),
        ({"data": dataset(labelled=False), "max_nas": 9, "min_f1": 0}, DataError, "min_f1.*both labels"),
    ],
)
def test_what_cannot_be_measured_is_an_error(arguments, error, cause):
    with pytest.raises(error, match=cause):
        judged(**arguments)


def test_a_baseline_from_other_data_or_another_template_is_an_error():
    data = dataset()
    for baseline, cause in [
        (score(dataset(50)), "other data"),
        (score(data, template=Template().swapped()), "template"),
    ]:
        with pytest.raises(DataError, match=cause):
            gate(score(data), data, GateOptions(), baseline, 0)


def test_a_score_warns_of_little_probability_on_the_labels():
    assert "only 1.0% of its probability" in score(dataset(), mass=0.01).warnings[0]


def test_junit_counts_failures_and_a_run_that_could_not_measure():
    for outcome, counts in [(judged(LOGIT + 1), ("3", "1", "0")), ("The server is gone.", ("1", "0", "1"))]:
        suite = ElementTree.fromstring(junit(outcome))[0]
        assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == counts


def test_users_text_stays_text_in_xml_markdown_and_html():
    report = judged(LOGIT + 1, data=dataset(name=HOSTILE))
    for outcome in (report, HOSTILE):
        tree = ElementTree.fromstring(junit(outcome))
        assert "<script>alert(1)</script>" in "".join(tree.itertext())
        assert tree.find(".//script") is None
        shown = MarkdownIt().enable("table").render(markdown(outcome))
        assert "&lt;script&gt;alert(1)&lt;/script&gt; [a](http://x) **b** | `c` www.x.org \\x1b[31m # d" in shown
    page = render(report)
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "\x1b" not in page


def in_domains(names, count=COUNT):
    items = [replace(item, domain=names[row // 2 % len(names)]) for row, item in enumerate(dataset(count).items)]
    return Dataset(tuple(items), "rows", count)


def test_opposite_biases_in_two_domains_do_not_cancel():
    data, shift = in_domains([HOSTILE, "b"]), np.where(np.arange(COUNT) // 2 % 2, 0.9, -0.9)
    report = judged(LOGIT + shift, data=data, old=None, max_bias=0.2)
    assert abs(report.metrics.bias) < 0.05
    assert set(failures(report)) == {f"max_bias:{HOSTILE}", "max_bias:b"}
    assert "<script" not in MarkdownIt().enable("table").render(markdown(report)) + render(report)
    assert ElementTree.fromstring(junit(report))[0].get("failures") == "2"
    assert "max_bias_increase:b" in failures(judged(LOGIT + shift, data=data))
    assert failures(judged(data=data, old=None, max_bias=0.2)) == []


def test_a_model_with_no_bias_in_five_domains_seldom_fails(monkeypatch):
    monkeypatch.setattr("nasa.stats.bootstrap.draw_labelled", lambda *_: [])  # the score's own intervals play no part
    data, rng = in_domains("abcde", 200), np.random.default_rng(0)
    logits = rng.normal(size=(200, COUNT)) + 1.5 * (LABELS - 0.5)
    assert sum(not judged(logit, data=data, old=None, max_bias=0.2).passed for logit in logits) <= 10


def test_the_interval_of_a_bias_covers_it_when_a_questions_two_items_err_together():
    rng, labels, groups = np.random.default_rng(0), LABELS[:60], [str(row // 2) for row in range(60)]
    says_yes = np.repeat(rng.random((400, 30)) < 0.5, 2, axis=1)
    bounds = np.array([uncertainty.bias(yes == labels, labels, groups).bounds(1) for yes in says_yes])
    assert ((bounds[:, 0] <= 0) & (bounds[:, 1] >= 0)).mean() >= 0.93


def test_too_few_rows_are_named_in_every_output_and_fail_a_strict_gate():
    perfect = {"logit": np.where(LABELS, 3.0, -3.0), "old": None, "max_false_accept": 0.05}
    report = judged(data=dataset(40), **perfect)
    (check,) = report.checks
    assert (report.passed, check.too_few_rows, check.rows_needed) == (True, True, 117)  # 0.95 ** 58.4 is 0.05
    for output in (report.summary, junit(report), markdown(report), render(report), report.model_dump_json()):
        assert "about 117 are needed" in output
    assert failures(judged(data=dataset(40), strict=True, **perfect)) == ["max_false_accept"]
    assert failures(judged(data=dataset(116), strict=True, **perfect)) == ["max_false_accept"]
    assert judged(data=dataset(118), strict=True, **perfect).summary == "The gate passed."


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("name", ["min_accuracy", "max_bias_increase"])
def test_a_figure_just_past_its_limit_fails_and_asks_for_no_more_rows(name, strict):
    def with_limit(limit):
        report = judged(LOGIT + 0.5, old=LOGIT if "increase" in name else None, strict=strict, **{name: limit})
        return report, report.checks[0]

    value = with_limit(0.5)[1].value
    report, check = with_limit(value + (0.001 if name == "min_accuracy" else -0.001))
    assert check.low < check.limit < check.high
    assert (report.failed, check.too_few_rows, check.rows_needed > report.items) == (True, True, True)
    assert report.summary.startswith(f"The gate failed on {name}")
    assert "needed" not in report.summary
    assert check.message.endswith(
        "Other rows could put it within the limit, but a figure that is past its limit never passes."
    )


def test_a_figure_that_rounds_to_its_limit_is_shown_on_its_own_side():
    value = judged(LOGIT, old=None, min_auroc=0.5).checks[0].value
    (check,) = judged(LOGIT, old=None, min_auroc=round(value, 3)).checks
    shown = float(check.message.split()[2].rstrip(","))
    assert (shown != check.limit, shown > check.limit) == (True, check.passed)


def test_the_summary_of_a_failed_gate_asks_for_no_rows_that_would_not_change_its_verdict():
    report = judged(LOGIT + 1, old=None, max_bias=0.1, min_auroc=score(dataset()).metrics.auroc - 0.001)
    assert [check.outcome for check in report.checks] == ["failed", "too few rows"]
    assert report.summary == "The gate failed on max_bias."


def test_each_checked_value_is_the_scores_own_figure():
    limits = {
        "min_f1": 0,
        "min_accuracy": 0,
        "min_auroc": 0,
        "max_ece": 1,
        "max_false_accept": 1,
        "max_false_reject": 1,
    }
    report = judged(LOGIT + 0.4, old=None, **limits)
    for check in report.checks:
        assert check.value == pytest.approx(getattr(report.metrics, check.name[4:] + "_rate" * ("false" in check.name)))
        assert check.low < check.value < check.high
