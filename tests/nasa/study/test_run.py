import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import pearsonr, spearmanr

import nasa
from nasa.backends.local.engine import Engine
from nasa.core.heads import Head
from nasa.core.options import LoadOptions, StudyOptions, parse
from nasa.core.runs import silent
from nasa.methods.head_tuning import Paper
from nasa.reports.study import Table
from nasa.study.context import PAPER, ResultCache, StudyContext, Variant
from nasa.study.study import EXPERIMENTS, plan, run_study
from nasa.study.treatments import ablations, lora
from nasa.workflows.source import ModelSource
from tests.processes import nasa as run_nasa
from tests.tiny import backend_of, labelled_rows, learnable_rows, write_rows

SMALL = {"items": 20, "train_items": 60, "heads": 3, "epochs": 1}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("rows"), learnable_rows(80)
    sums = [{"question": f"What is {n} and {n + 3}?", "answer": str(2 * n + 3)} for n in range(10)]
    named = {"train": rows[:60], "=<b>held": rows[60:], "sums": sums, "compare": labelled_rows(20)}
    return {name: write_rows(folder / name, content) for name, content in named.items()}


@pytest.fixture(scope="module")
def study(tiny, files):
    def run(out, progress=silent, data=("=<b>held", "sums"), **options):
        source, paths = ModelSource(str(tiny), None, None, LoadOptions(dtype="float32")), [files[name] for name in data]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("nasa.study.treatments.STEP_TOKENS", 6)
            return run_study(source, paths, StudyOptions(**SMALL | options), progress, train=[files["train"]], out=out)

    return run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("study")


@pytest.fixture(scope="module")
def whole(study, folder):
    return study(folder)


@pytest.fixture
def context(tiny, files, tmp_path):
    model, options = nasa.load(tiny, dtype="float32"), StudyOptions(**SMALL | {"epochs": 2})
    rows = plan([files["=<b>held"]], [files["train"]], options)
    return StudyContext(
        backend_of(model), rows.train, rows.validation, rows.tests, options, ResultCache(tmp_path, "tiny"), silent
    )


def figures(report, name, title=None):
    [experiment] = [one for one in report.experiments if one.name == name]
    table = next(table for table in experiment.tables if title in (None, table.title))
    return {next(iter(row.labels.values())): {k: v.value for k, v in row.figures.items()} for row in table.rows}


def test_every_experiment_reports_and_is_written(whole, folder):
    assert [experiment.name for experiment in whole.experiments] == list(EXPERIMENTS) == StudyOptions().experiments
    assert all(experiment.tables for experiment in whole.experiments)
    assert json.loads((folder / "study.json").read_text()) == whole.model_dump(mode="json")
    page = (folder / "study.html").read_text()
    assert ("&lt;b&gt;held" in page, "<b>held" in page) == (True, False)


def test_the_figures_are_those_of_a_score(whole, tiny, files):
    score = nasa.load(tiny, dtype="float32").score(files["=<b>held"])
    actual = figures(whole, "main", "=<b>held")
    assert actual["base"] == pytest.approx({name: getattr(score.metrics, name) for name in actual["base"]}, abs=1e-4)
    assert actual["both label orders"]["nas"] == pytest.approx(score.order_balanced_nas, abs=1e-4)
    for shifted in ("fitted threshold", "content-free calibration", "batch calibration"):
        assert actual[shifted]["auroc"] == pytest.approx(actual["base"]["auroc"])
    nas, no = [item.nas for item in score.per_item], expit([-item.logit for item in score.per_item])
    expected = {"Pearson": pearsonr(nas, no).statistic, "Spearman": spearmanr(nas, no).statistic}
    actual = figures(whole, "confidence")["=<b>held"]
    assert {name: actual[name] for name in expected} == pytest.approx(expected, abs=1e-3)


def test_a_second_run_does_no_work(whole, study, folder, monkeypatch):
    monkeypatch.setattr(Engine, "edited", lambda *_: pytest.fail("the model was run"))
    assert study(folder) == whole


def test_a_run_that_was_cut_off_goes_on_to_the_same_result(whole, study, tmp_path):
    def cut(stage, *_):
        if stage.startswith("Tuning LoRA at a rate of 0.001"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        study(tmp_path, cut, only="confidence,main")
    next((tmp_path / "notebook").iterdir()).write_bytes(b"cut short")
    assert study(tmp_path, only="main").experiments == whole.experiments[:2]


def test_another_studys_report_is_not_written_over(whole, study, folder):
    with pytest.raises(nasa.OptionError, match="other weights, rows or settings"):
        study(folder, data=["compare"], only="confidence")
    assert json.loads((folder / "study.json").read_text())["run"] == whole.run


def test_a_larger_sample_reads_only_the_items_that_are_new(context, monkeypatch):
    items, asked, read = context.tests["=<b>held"], [], Engine.predict
    expected = context.backend.predict(context.backend.examples(items).prompts, nas=True)
    monkeypatch.setattr(Engine, "predict", lambda *args, **kw: asked.append(len(args[1])) or read(*args, **kw))
    context.predict(items[12:4:-1] * 2)
    actual = context.predict(items)
    context.predict(items[:3])
    assert asked == [8, len(items) - 8]
    assert actual.logit == pytest.approx(expected.logit, abs=1e-5)
    assert actual.nas == pytest.approx(expected.nas, abs=1e-4)


def test_a_notebook_that_cannot_be_written_names_its_folder(tmp_path):
    (tmp_path / "notebook").mkdir()
    cache = ResultCache(tmp_path / "notebook", "tiny")
    cache.path("key").mkdir()
    with pytest.raises(nasa.OptionError, match=r"the study's progress in .*notebook"):
        cache.save("key", {"rows": [1]})


def test_each_ablation_changes_the_tuning_as_it_says(context):
    free = Paper(cancelling=False, stopping=False)
    assert {part.kind for part in context.tuned(Variant(Paper(False, False, False))).tensors} == {"q"}
    every = {part for head in context.heads(PAPER) for part in context.backend.layout.parts(head)}
    assert set(context.tuned(Variant(free)).tensors) == every
    assert set(context.tuned(PAPER, 1).tensors) <= set(context.backend.layout.parts(context.heads(PAPER)[0]))


def test_the_heads_that_a_halted_tuner_never_came_to_are_swept_without_stopping(context, monkeypatch):
    monkeypatch.setattr("nasa.study.context.choose_heads", lambda *_: [Head(0, 0), Head(0, 1), Head(1, 0)])
    monkeypatch.setattr("nasa.methods.tuning.paper._nas_regression", lambda *_: None)
    monkeypatch.setattr("nasa.methods.tuning.paper.bias", lambda *_: 0.0)
    monkeypatch.setattr("nasa.methods.tuning.paper.misclassified", lambda examples, _: np.ones(len(examples), bool))
    halted, unstopped, _ = (one for one in ablations(context) if isinstance(one, Table))
    assert [[row.labels["heads"] for row in table.rows] for table in (halted, unstopped)] == [
        ["0"],
        ["0", "1", "2", "3"],
    ]
    assert len({row.figures["nas"].value for row in unstopped.rows}) == 4


def test_lora_learns_and_leaves_the_base_alone(context):
    prompts, labels = (getattr(context.backend.examples(context.train), name) for name in ("prompts", "labels"))
    before = context.backend.predict(prompts).logit
    after = context.backend.with_edits(lora(context)[0]).predict(prompts).logit
    assert (
        np.logaddexp(0, np.where(labels, -after, after)).mean()
        < np.logaddexp(0, np.where(labels, -before, before)).mean()
    )
    assert np.array_equal(context.backend.predict(prompts).logit, before)


def test_one_file_can_be_both_tuned_and_tested_on_with_no_row_in_common(files):
    rows = plan([files["train"]], [files["train"]], StudyOptions(**SMALL))
    tuned, tested = ({item.question for item in items} for items in (rows.train + rows.validation, rows.tests["train"]))
    assert (len(tuned), len(tested), tuned & tested) == (40, 20, set())
    assert "20 items of train repeat" in " ".join(rows.notes)


def test_a_tuner_that_keeps_no_head_is_not_praised_for_doing_no_harm(study, tmp_path, monkeypatch):
    monkeypatch.setattr("nasa.methods.head_tuning.Paper.tune", lambda *_: None)
    ablations, ability = study(tmp_path, data=["=<b>held"], only="ability,ablations").experiments
    assert [claim.claim for claim in ability.claims] == ["The joint delta keeps short answers."]
    assert (ablations.claims, "kept 0" in ablations.notes[0]) == ((), True)


def test_a_sorted_and_skewed_file_is_sampled_evenly_and_a_small_one_refused(tmp_path):
    path = write_rows(tmp_path / "sorted", labelled_rows(2000)[1::2] + labelled_rows(100)[::2])
    assert sum(item.label for item in plan([path], [], StudyOptions(items=80)).tests["sorted"]) == 40
    with pytest.raises(nasa.DataError, match="few gives 5 Yes and 5 No"):
        plan([write_rows(tmp_path / "few", labelled_rows(10))], [], StudyOptions())
    with pytest.raises(nasa.OptionError, match="no experiment 'mian'"):
        parse(StudyOptions, {"only": "mian"})


@pytest.mark.parametrize(("encoding", "letter"), [("cp1250", "ŕ"), ("cp1251", "\u0430")])
def test_both_the_test_and_the_training_files_are_read_in_the_given_encoding(tmp_path, encoding, letter):
    for name in ("test", "train"):
        lines = [f"Is \xe0 {name} {n}?,{'yes' if n % 2 else 'no'}\n" for n in range(60)]
        (tmp_path / f"{name}.csv").write_text("question,label\n" + "".join(lines), encoding="latin-1")
    rows = plan([tmp_path / "test.csv"], [tmp_path / "train.csv"], StudyOptions(encoding=encoding))
    assert {item.question.split()[1] for item in rows.tests["test.csv"]} == {letter}
    assert {item.question.split()[1] for item in rows.train} == {letter}


def test_the_command_needs_no_file(tiny, tmp_path):
    done = run_nasa("study", tiny, "--only", "overlap", "--items", 30, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "The same heads favour No" in done.stdout
    assert len(json.loads(Path(tmp_path, "study/study.json").read_text())["datasets"]) == 6


def test_a_study_takes_a_layout_and_leaves_out_the_wordings_that_it_cannot_have(tiny, tmp_path):
    rows = [{"reply": row["question"], "label": row["label"]} for row in learnable_rows(44)]
    train, test = write_rows(tmp_path / "train", rows[:24]), write_rows(tmp_path / "test", rows[24:])
    template = nasa.Template(instruction="", layout="Say Yes or No.\n{reply}")
    source = ModelSource(str(tiny), None, template, LoadOptions(dtype="float32"))
    options = StudyOptions(**SMALL | {"heads": 1}, only="prompts,other-biases")
    prompts, choices = run_study(source, [test], options, silent, train=[train], out=tmp_path / "out").experiments
    assert {row.labels["prompt"] for row in prompts.tables[0].rows} == {"as tuned", "reworded 1", "reworded 2"}
    assert any(note.startswith("True/False is left out") for note in prompts.notes)
    assert choices.tables[-1].title.startswith("Two-way choices")


@pytest.mark.parametrize(
    ("layout", "chunk", "reason"),
    [("{question}\n{yes} or {no}?", None, "before the item"), ("{yes} or {no}? {question}", "any", "cannot split")],
)
def test_a_study_without_nas_or_with_split_contexts_is_refused(tiny, files, tmp_path, layout, chunk, reason):
    source = ModelSource(str(tiny), None, nasa.Template(instruction="", layout=layout), LoadOptions(chunk=chunk))
    options = StudyOptions(**SMALL, only="confidence")
    with pytest.raises(nasa.OptionError, match=reason):
        run_study(source, [files["compare"]], options, silent, train=[files["train"]], out=tmp_path)
