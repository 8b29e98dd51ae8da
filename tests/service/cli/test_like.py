import shutil

import pytest

import nasa
from nasa.delta.file import read_delta
from tests.tiny import choice_rows, save_tiny, write_rows

ROWS = [
    {"Text": row["context"], "Q": "Is", "Gold": row["label"]} for row in choice_rows(140, options=("few", "larger"))
]
READING = {"columns": "context=Text,question=Q,label=Gold", "labels": "few=yes,larger=no"}


@pytest.fixture
def files(tmp_path):
    return write_rows(tmp_path / "train.jsonl", ROWS[:60]), write_rows(tmp_path / "checks.jsonl", ROWS[60:])


@pytest.fixture
def old(tiny, files, tmp_path):
    model = nasa.load(shutil.copytree(tiny, tmp_path / "base"), template="true-false")
    options = {"method": "readout", "seed": 3, "out_of_domain": "answer", "yes_share": 0.4}
    model.align(files[0], out=tmp_path / "old.safetensors", **options, **READING)
    return tmp_path / "old.safetensors"


def test_a_new_checkpoint_follows_the_recipe_and_is_compared_on_the_same_rows(cli, other_tiny, old, files, service):
    new = old.with_name("new.safetensors")
    flags = ["align", other_tiny, "--like", old, "--data", files[0], "--out", new, "--seed", 4, "--json"]
    report = cli(*flags, "--test", files[1]).json
    before, after = read_delta(old).manifest, read_delta(new).manifest
    assert (after.template, after.recipe.options) == (before.template, before.recipe.options | {"seed": 4})
    rivals = report["like"]["rivals"]
    assert rivals["current"] == nasa.load(before.base.model, old).evaluate(files[1]).aligned_calibrated.accuracy
    assert (rivals["refitted"], rivals["items"]) == (report["evaluation"]["aligned_calibrated"]["accuracy"], 80)
    assert cli(*flags, "--test", files[1], "--server", service.url).json["like"] == report["like"]

    like = cli(*flags, "--seed", 3).json["like"]
    assert (like["refitted"], like["rivals"]["current"]) == (True, before.at_fitting.accuracy)


def test_without_the_old_base_a_delta_is_fitted_and_a_gate_stops(other_tiny, old, files, tmp_path):
    save_tiny(tmp_path / "base", seed=5)
    report = nasa.load(other_tiny).align(files[0], like=old, out=tmp_path / "new.safetensors")
    assert (report.like.rivals, report.template.yes, "weights have changed" in report.warnings[0]) == (
        None,
        "True",
        True,
    )
    with pytest.raises(nasa.DeltaError, match="Give a saved score of it as --baseline"):
        nasa.gate(other_tiny, files[1], like=old, train=files[0], min_accuracy=0.1)


def test_one_gate_tells_whether_a_checkpoint_makes_as_good_a_verifier(cli, tiny, old, files, tmp_path, service):
    blind = save_tiny(tmp_path / "blind", "mistral", sliding_window=2)
    flags = ["--like", old, "--train", files[0], "--data", files[1]]
    assert [cli("gate", model, *flags).status for model in (tiny, blind)] == [0, 1]
    assert cli("gate", blind, *flags, "--server", service.url).status == 1
    assert nasa.gate(nasa.load(tiny), files[1], like=old, train=files[0]).passed
    assert "go together" in cli("gate", tiny, "--like", old, "--data", files[1]).err


def test_a_fit_at_chance_passes_no_gate(old, files, tmp_path):
    blind = save_tiny(tmp_path / "blind", "mistral", sliding_window=2)
    with pytest.raises(nasa.ModelError, match="cannot be told from chance"):
        nasa.gate(blind, files[1], like=old, train=files[0], max_bias_increase=1, max_auroc_drop=1)


def test_the_old_delta_gets_the_gates_fallback_too(tiny, other_tiny, files, tmp_path):
    nasa.load(tiny).align(files[0], out=(old := tmp_path / "unsure.safetensors"), abstain_share=0.5, **READING)
    report = nasa.gate(tiny, files[1], like=old, train=files[0], fallback=other_tiny)
    assert report.baseline.metrics == report.metrics
    assert report.metrics.coverage > 0.9
    with pytest.raises(nasa.OptionError, match="Give the fallback to"):
        nasa.gate(nasa.load(tiny, fallback=other_tiny), files[1], like=old, train=files[0])
