"""Loading checkpoints in the forms that training leaves them in."""

import shutil

import huggingface_hub
import pytest
import torch
from huggingface_hub import errors
from peft import LoraConfig, PromptTuningConfig, get_peft_model

import nasa
from nasa.backends.local import loading
from nasa.checkpoints.checkpoint import find_checkpoint
from nasa.core.options import ExportOptions, LoadOptions
from nasa.core.runs import silent
from nasa.delta.file import read_delta
from nasa.workflows.export.workflow import export
from nasa.workflows.source import ModelSource
from tests.nasa.backends.local.reference import ITEMS, eager, prompts_of, reference_predictions
from tests.tiny import NO_HARM_LIMITS, configure, labelled_rows, save_tiny


def logits(model):
    return pytest.approx([answer.logit for answer in model.decide(ITEMS).answers], abs=1e-4)


def load(*arguments, **options):
    return nasa.load(*arguments, dtype="float32", **options)


@pytest.fixture
def adapter(tiny, tmp_path):
    """Save a LoRA adapter, and return its folder and the logits that stock peft gives."""
    torch.manual_seed(0)
    network = get_peft_model(eager(tiny), LoraConfig(target_modules="all-linear", init_lora_weights=False)).eval()
    network.save_pretrained(tmp_path / "adapter")
    return tmp_path / "adapter", reference_predictions(network, prompts_of(tiny)).logit.tolist()


def test_a_trainers_folder_needs_a_tokenizer_once_and_its_delta_remembers_it(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "run/checkpoint-500", ignore=shutil.ignore_patterns("tok*", "*.jinja"))
    (folder / "optimizer.pt").write_text("never read")
    with pytest.raises(nasa.ModelError, match=r"no tokenizer.*--tokenizer"):
        load(folder)
    with pytest.raises(nasa.ModelError, match=r"such as .*checkpoint-500"):
        load(folder.parent)
    load(folder, tokenizer=tiny).align(
        labelled_rows(60), out=tmp_path / "delta", method="calibrate", keep_unusable=True
    )
    assert [answer.logit for answer in load(folder, tmp_path / "delta").decide(ITEMS).answers] == logits(load(tiny))


def test_another_models_tokenizer_is_refused(tiny, tmp_path):
    with pytest.raises(nasa.ModelError, match="another model's"):
        load(save_tiny(tmp_path, vocab_size=50), tokenizer=tiny)


def test_an_adapter_answers_as_under_peft_and_is_a_model_of_its_own(tiny, adapter):
    folder, expected = adapter
    model = load(folder)
    assert logits(model) == expected != logits(load(tiny))
    configure(folder / "adapter_config.json", lora_alpha=1)
    assert len({model.fingerprint, load(tiny).fingerprint, load(folder).fingerprint}) == 3


def test_an_adapter_whose_base_has_moved_can_be_aligned_and_exported(tiny, adapter, tmp_path):
    folder, _ = adapter
    configure(folder / "adapter_config.json", base_model_name_or_path="/gone/with/the/machine")
    with pytest.raises(nasa.ModelError, match="--adapter-base"):
        load(folder)
    load(folder, adapter_base=tiny).align(
        labelled_rows(60), out=tmp_path / "delta", method="joint", heads=2, **NO_HARM_LIMITS
    )
    source = ModelSource(str(folder), tmp_path / "delta", None, LoadOptions(dtype="float32"))
    with pytest.raises(nasa.OptionError, match="format merged"):
        export(source, ITEMS, ExportOptions(), silent, out=tmp_path / "out")
    export(source, ITEMS, ExportOptions(format="merged"), silent, out=tmp_path / "out")
    assert reference_predictions(eager(tmp_path / "out"), prompts_of(tiny)).logit.tolist() == logits(
        load(folder, tmp_path / "delta")
    )


def test_an_adapter_that_does_not_fit_or_cannot_be_merged_is_refused(tiny, adapter, tmp_path):
    for layers in (2, 4):
        with pytest.raises(nasa.ModelError, match="does not fit its base"):
            load(adapter[0], adapter_base=save_tiny(tmp_path / str(layers), num_hidden_layers=layers))
    soft = PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    get_peft_model(eager(tiny), soft).save_pretrained(tmp_path / "soft")
    with pytest.raises(nasa.ModelError, match="cannot be merged"):
        load(tmp_path / "soft")


def test_a_name_that_an_adapter_or_a_flag_brings_is_put_to_the_allow_list(tiny, other_tiny, adapter):
    asked = []
    find_checkpoint(str(adapter[0]), LoadOptions(tokenizer=str(other_tiny)), allow=asked.append)
    assert asked == [str(tiny), str(other_tiny)]


def test_an_overwritten_folder_is_a_new_model_and_leaves_the_loaded_one_alone(copy, other_tiny, tmp_path):
    old = load(copy)
    before = logits(old)
    old.align(labelled_rows(60), out=tmp_path / "delta", method="calibrate", keep_unusable=True)
    (copy / "model.safetensors").write_bytes((other_tiny / "model.safetensors").read_bytes())
    assert [answer.logit for answer in old.decide(ITEMS).answers] == before
    with pytest.raises(nasa.DeltaError, match="weights have changed since"):
        load(copy, tmp_path / "delta")


def test_a_folder_that_is_written_to_while_it_loads_is_refused(copy, monkeypatch):
    monkeypatch.setattr(loading, "fingerprint", lambda weights, _: weights[0].touch())
    with pytest.raises(nasa.ModelError, match="written to while it loaded"):
        load(copy)


def test_quantised_weights_are_refused_with_what_to_do(copy):
    configure(copy / "config.json", quantization_config={"quant_method": "awq"})
    with pytest.raises(nasa.ModelError, match=r"quantised \(awq\).*16-bit checkpoint"):
        load(copy)
    (copy / "config.json").rename(copy / "model.Q4.gguf")
    with pytest.raises(nasa.ModelError, match=r"GGUF.*16-bit checkpoint"):
        load(copy)


def test_a_revision_can_be_pinned_and_a_delta_keeps_to_its_own(tiny, other_tiny, tmp_path, monkeypatch):
    commits = {"v1": tiny, tiny.name: tiny, None: other_tiny}
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda _, revision, **__: str(commits[revision]))
    pinned = load("owner/name@v1")
    pinned.align(labelled_rows(60), out=tmp_path / "delta", method="calibrate", keep_unusable=True)
    base = read_delta(tmp_path / "delta").manifest.base
    assert (base.model, base.revision) == ("owner/name", tiny.name)
    assert load("owner/name", tmp_path / "delta").fingerprint == pinned.fingerprint != load("owner/name").fingerprint


@pytest.mark.parametrize(
    ("kind", "advice", "passing"),
    [
        (errors.GatedRepoError, "Accept its terms.*HF_TOKEN", False),
        (errors.RepositoryNotFoundError, "no such model.*HF_TOKEN", False),
        (errors.RevisionNotFoundError, "no revision v9", False),
        (errors.LocalEntryNotFoundError, "cannot be reached", True),
        (RuntimeError, "Cannot download", True),
    ],
)
def test_each_refusal_of_the_hub_says_what_to_do(monkeypatch, kind, advice, passing):
    def refuse(*_, **__):
        raise kind.__new__(kind)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    with pytest.raises(nasa.ModelError, match=advice) as caught:
        load("owner/name@v9")
    assert caught.value.retryable is passing
