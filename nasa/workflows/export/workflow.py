"""The `export` workflow: write a delta for another server, and refuse the result if its answers are too far off."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nasa.backends.base import Capability
from nasa.backends.exported import (
    as_exported,
    asking,
    compare,
    is_exportable,
    raw_scores,
    read_prompts,
    with_probe_scores,
)
from nasa.core.arrays import Floats
from nasa.core.errors import DataError, ModelError, OptionError
from nasa.core.files import atomic_folder
from nasa.core.items import Item
from nasa.core.options import Dtype, ExportOptions
from nasa.core.runs import Progress
from nasa.core.template import ITEM_FIELDS
from nasa.core.text import option
from nasa.data.dataset import Data, dataset_for
from nasa.delta.file import Delta, write_delta
from nasa.delta.manifest import Manifest, Shape
from nasa.prompting.export import ChatForm, read_template, reply_words
from nasa.prompting.prompter import Prompter
from nasa.reports.export import ExportReport, Fidelity
from nasa.reports.warnings import delta_warnings, with_remarks
from nasa.tasks.choice import require_options
from nasa.workflows.export.model_card import model_card
from nasa.workflows.export.serving_config import serving_config
from nasa.workflows.source import ModelSource

_EXAMPLE = Item("What do two teas cost?", "Tea costs 3 euros.", "6 euros")
_CHECK_ROWS = 60
_VLLM_RANKS = (16, 32, 64, 128, 256, 320, 512)
"""The values that vLLM's `--max-lora-rank` takes, from its default up."""


def export(source: ModelSource, data: Data, options: ExportOptions, progress: Progress, *, out: Path) -> ExportReport:
    """Export the source's delta to the folder `out`, and check the result on the items of `data`."""
    delta = source.parsed_delta
    assert delta
    manifest = delta.manifest
    options = _settled(options, delta)
    if data is None and manifest.question.values and not manifest.probe_scores:
        raise OptionError(
            f"{delta.id} does not record whether its options had descriptions, which are part of the export's prompt. "
            f"Give {option('data')} some of its rows."
        )
    if data is None:
        dataset = dataset_for(None, ExportOptions(limit=options.limit, seed=options.seed))
        items = [asking(manifest, item) for item in dataset.items]
    else:
        dataset, _ = source.read(data, options)
        items = list(dataset.items)
        require_options(manifest.question.values, items, dataset.name)
        if delta.readout and manifest.shape and manifest.shape.flags(map(manifest.template.values, items)).all():
            raise DataError(
                f"The rows of {dataset.name} ask another question than those of the delta, or lack one of their "
                "fields. Give rows of the delta's own task."
            )

    with atomic_folder(out) as folder:
        model = _precise(source, delta).load(progress, {Capability.EXPORT}, answering=False)
        from nasa.backends.local import as_local

        backend = as_local(model.backend)
        prompter = backend.prompter
        example, form = _chat_form(prompter, delta, items if data else ()) if delta.readout else (None, None)
        example = example or asking(manifest, _EXAMPLE)
        prompts = [one.until(manifest.at_turn_end) for one in read_prompts(backend, manifest, [*items, example])]
        exporter = backend.exporter(delta, options, prompts)
        progress("Asking the delta", 0, 0)
        scores = raw_scores(backend, delta, prompts)
        config = serving_config(delta, prompter, example, prompts[-1], scores[-1:], form, exporter.reply_ids)
        if not manifest.probe_scores:  # vLLM would take a file that ends in .safetensors for weights
            write_delta(with_probe_scores(model.base, delta), folder / "nasa.delta")
        name = backend.name
        dtype = backend.dtype
        del model, backend  # only one copy of the weights is in memory at a time

        progress("Writing", 0, 0)
        stored_dtype = exporter.write(folder, _stored_dtype(source.options.dtype, delta), form)
        (folder / "nasa.json").write_text(config.model_dump_json(indent=2) + "\n", encoding="utf-8")
        if config.chat and exporter.chat_ids(folder, config.chat.example) != config.example.input_ids:
            raise ModelError("Nothing was written, since the export's chat template does not give the delta's prompt.")

        replies: list[Floats] = []
        for log_probs in exporter.written_log_probs(folder, prompts[:-1], source.options.device):
            progress("Checking the export", len(replies), len(prompts) - 1)
            replies.append(log_probs)
        report = ExportReport(
            path=str(out),
            format=options.format,
            delta=delta.id,
            model=name,
            dtype=stored_dtype,
            rank=exporter.adapter and exporter.adapter.rank,
            exact_rank=exporter.adapter and exporter.adapter.exact_rank,
            bytes=0,
            fidelity=_fidelity(delta, scores[:-1], np.array(replies, float), dtype),
            replies=form and reply_words(manifest.question),
            message=form and form.message({name: f"{{{name}}}" for name in form.pieces}),
        )
        if report.rank == report.exact_rank and not report.is_close:
            advice = f" {option('dtype', 'float32')} leaves out the rounding." * ({stored_dtype, dtype} != {"float32"})
            raise ModelError(
                "Nothing was written, since the export's answers are too far from the delta's. "
                f"{report.summary}{advice}"
            )
        if form:
            card = model_card(report, config, manifest, exporter.copy_licence(folder), is_bare=not form.starts)
            (folder / "README.md").write_text(card, encoding="utf-8")
        report = report.model_copy(update={"bytes": sum(path.stat().st_size for path in folder.rglob("*"))})

    return with_remarks(report, (*dataset.notes, *_notes(report, delta, data)), _warnings(report, manifest))


def _settled(options: ExportOptions, delta: Delta) -> ExportOptions:
    """Fill in the defaults that depend on the delta, and refuse a delta that the format cannot hold."""
    if not is_exportable(delta):
        raise OptionError(
            f"A {delta.manifest.question.type} can be exported only with a read-out over fixed options, since any "
            f"other takes a prompt for each option. Serve {delta.id} with `nasa serve`."
        )
    if delta.manifest.dtype == "int8":
        raise OptionError(
            f"{delta.id} was calibrated in int8, which shifts every score, and an export is not in int8. Recentre it "
            f"or fit it again with another {option('dtype')}."
        )
    if delta.readout and (options.format == "peft" or options.rank):
        raise OptionError(
            f"The delta {delta.id} answers through a read-out, which an adapter cannot hold. Give "
            f"{option('format', 'merged')} or {option('format', 'gguf')}."
        )
    format_ = options.format or ("merged" if delta.readout else "peft")
    return options.model_copy(update={"limit": options.limit or _CHECK_ROWS, "format": format_})


def _precise(source: ModelSource, delta: Delta) -> ModelSource:
    """Check a read-out in float32 by default. In bfloat16, two right ways to run one differ by more than a fold may."""
    if not delta.readout or source.options.dtype != "auto" or source.options.endpoint:
        return source
    return replace(source, options=source.options.model_copy(update={"dtype": "float32"}))


def _stored_dtype(asked: Dtype, delta: Delta) -> Dtype:
    """Keep a read-out in float32 by default if its error budget was set in that, since it holds in no other."""
    manifest = delta.manifest
    has_budget = delta.readout and (manifest.question.fit or manifest).calibration.budget
    return "float32" if asked == "auto" and has_budget and manifest.dtype == "float32" else asked


def _chat_form(prompter: Prompter, delta: Delta, rows: Sequence[Item]) -> tuple[Item, ChatForm]:
    """Return an example, and the form of message for items like the delta's rows.

    A delta knows its rows' one question only by a hash. If `rows` show that question, it becomes part of the prompt.
    """
    manifest = delta.manifest
    template = manifest.template
    shape = manifest.shape or Shape()
    values = [template.values(row) for row in rows]
    fields = list(template.fields or ITEM_FIELDS)
    example = _EXAMPLE
    # With no rows, and no field but the question that was always filled, some of the delta's rows may have had more.
    if not template.has_layout and (rows or set(shape.filled) - {"question"}):
        fields = [name for name in fields if name in shape.filled or any(row[name] for row in values)]
        unused: dict[str, Any] = {name: None for name in ITEM_FIELDS if name not in fields}
        example = replace(example, **unused)
    if values and shape.question and Shape.of(values).question == shape.question and len(fields) == 2:
        example = replace(example, question=values[0]["question"])
        fields.remove("question")
    example = asking(manifest, example)
    if rows and not manifest.question.descriptions:  # a delta of an earlier release does not record them
        example = replace(example, choices=rows[0].choices, descriptions=rows[0].descriptions)

    reading = prompter.with_template(read_template(template, manifest.question))
    return example, ChatForm.of(reading, example, fields, delta)


def _fidelity(delta: Delta, scores: Floats, replies: Floats, dtype: str) -> Fidelity:
    """Compare the delta's scores with the log-probabilities of the export's replies."""
    differences = compare(delta, scores, replies)
    return Fidelity(
        items=len(scores),
        dtype=dtype,
        max_logit_difference=np.nan_to_num(differences.log_odds).max() / as_exported(delta).manifest.calibration.slope,
        max_probability_difference=differences.probability.max(),
        mean_probability_difference=differences.probability.mean(),
        changed_decisions=differences.decision.sum(),
    )


def _notes(report: ExportReport, delta: Delta, data: Data) -> Iterator[str]:
    manifest = delta.manifest
    if manifest.out_of_domain != "answer":
        yield "The out-of-domain guard is not exported, so the export also answers items unlike the training rows."
    if not (delta.tensors or delta.readout):
        yield "The delta tunes no head, so the weights are the base's. Its calibration is in nasa.json."
    if delta.readout and data is None and manifest.shape and manifest.shape.question:
        yield f"Each message must hold the rows' question. With {option('data')}, it can become part of the prompt."
    if not manifest.probe_scores:
        yield f"With {option('endpoint')}, use the nasa.delta beside the weights, which records some answers."
    if report.rank and _VLLM_RANKS[0] < report.rank <= _VLLM_RANKS[-1]:
        yield f"Start vLLM with --max-lora-rank {min(rank for rank in _VLLM_RANKS if rank >= report.rank)}."


def _warnings(report: ExportReport, manifest: Manifest) -> Iterator[str]:
    if report.rank and report.rank > _VLLM_RANKS[-1]:
        yield f"vLLM takes no rank above {_VLLM_RANKS[-1]}. Export with {option('rank', _VLLM_RANKS[-1])}, or merged."
    if not report.is_close:
        yield (
            f"The export's answers are noticeably apart from the delta's. {option('rank', report.exact_rank)} is exact."
        )
    yield from delta_warnings(manifest)
    running = report.dtype if report.replies else report.fidelity.dtype
    if (manifest.question.fit or manifest).calibration.budget and manifest.dtype != running:
        yield f"The error budget holds only in {manifest.dtype}, so run the export in that precision."
