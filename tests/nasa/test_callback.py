import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainerCallback, TrainingArguments

import nasa
from tests.tiny import labelled_rows

ROWS = labelled_rows(40)


def trainer_of(tiny, folder, *callbacks):
    tokenizer = AutoTokenizer.from_pretrained(tiny)
    ids = [tokenizer(f"Is {n} few? Answer: {('Yes', 'No')[n % 2]}").input_ids for n in range(10, 26)]
    texts = [{"input_ids": one, "labels": one} for one in ids]
    steps = {"max_steps": 6, "eval_strategy": "steps", "eval_steps": 2, "save_strategy": "no", "disable_tqdm": True}
    arguments = TrainingArguments(folder, per_device_train_batch_size=4, use_cpu=True, report_to=[], **steps)
    network = AutoModelForCausalLM.from_pretrained(tiny, attention_dropout=0.2)
    return Trainer(network, arguments, None, texts, texts, tokenizer, callbacks=list(callbacks))


def logged(trainer, name):
    return {entry["step"]: entry[name] for entry in trainer.state.log_history if name in entry}


def test_the_figures_are_logged_and_the_weights_are_those_of_a_run_without_it(tiny, tmp_path):
    (plain := trainer_of(tiny, tmp_path)).train()
    watched = trainer_of(tiny, tmp_path)
    watched.add_callback(nasa.BiasCallback(watched, ROWS, baseline="start"))
    watched.train()
    assert all(map(torch.equal, plain.model.parameters(), watched.model.parameters()))
    watched.save_model(tmp_path / "last")
    metrics = nasa.load(tmp_path / "last", dtype="float32").score(ROWS).metrics
    for name in ("nas", "bias", "auroc"):
        figures = logged(watched, f"eval_nasa_{name}")
        assert (list(figures), figures[6]) == ([2, 4, 6], pytest.approx(getattr(metrics, name), abs=1e-3))


@pytest.mark.parametrize("factor", [-1.0, float("nan")])
def test_a_damaged_checkpoint_stops_the_run(tiny, tmp_path, model, factor):
    class Damage(TrainerCallback):
        def on_step_end(self, args, state, control, model, **_):
            if state.global_step == 3:
                model.lm_head.weight.data *= factor

    answers = model.decide(ROWS).answers
    middle = sorted(one.logit for one in answers)[20]
    rows = [row | {"label": one.logit >= middle} for row, one in zip(ROWS, answers, strict=True)]
    trainer = trainer_of(tiny, tmp_path, Damage())
    trainer.add_callback(nasa.BiasCallback(trainer, rows, min_auroc=0.8, stop=True))
    trainer.train()
    assert (trainer.state.global_step, logged(trainer, "eval_nasa_passed")) == (4, {2: 1, 4: 0})


def test_a_callback_that_could_not_stop_is_refused_before_training(tiny, tmp_path):
    with pytest.raises(nasa.OptionError, match="nothing to check"):
        nasa.BiasCallback(trainer_of(tiny, tmp_path), ROWS, stop=True)


def test_a_model_in_memory_loads_until_its_weights_change(tiny, model, out):
    network = AutoModelForCausalLM.from_pretrained(tiny)
    loaded = nasa.load(network)
    loaded.align(ROWS, keep_unusable=True, out=out)
    answers = [one.with_delta(out).decide(ROWS[0]).answers[0].probability for one in (loaded, model)]
    assert answers[0] == pytest.approx(answers[1], abs=1e-4)
    with torch.no_grad():
        network.lm_head.weight += 1
    with pytest.raises(nasa.ModelError, match="have changed since"):
        loaded.decide(ROWS)
    with pytest.raises(nasa.ModelError, match="not a causal language model"):
        nasa.load(5)
