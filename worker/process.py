"""A job's own process, `python -m worker.process`. It ends when its standard input closes."""

import os
import sys
import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TextIO
from zipfile import ZipFile

from nasa.core.errors import NasaError, error_type
from nasa.core.memory import tune_process
from nasa.core.options import DataOptions, ExportOptions, LoadOptions, ScoreOptions, only
from nasa.core.progress import Progress
from nasa.core.values import FrozenModel
from nasa.data.dataset import Dataset, join, read_file
from nasa.methods.registry import AlignOptions
from nasa.schemas.job_requests import AlignJob, ExportJob, ScoreJob
from nasa.workflows.align.plan import MAX_HARM_QUESTIONS
from nasa.workflows.align.run import align
from nasa.workflows.decide import decide
from nasa.workflows.evaluate import evaluate
from nasa.workflows.export.run import EXPORT_CHECK_ROWS, export
from nasa.workflows.score import score
from nasa.workflows.source import ModelSource
from worker.allowlist import require_allowed
from worker.errors import StoreError
from worker.messages import DataFile, JobInput, Report


def main() -> None:
    tune_process()
    channel = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)  # whatever a library prints goes to the log, not among the reports
    order = JobInput.model_validate_json(sys.stdin.buffer.readline())
    threading.Thread(target=_end_with_supervisor, daemon=True).start()
    send = partial(_send, channel)
    try:
        result = run(order, lambda *progress: send(Report(progress=progress)))
        send(Report(result=result.model_dump(mode="json")))
    except NasaError as error:
        send(Report(error=(error_type(error), str(error)), passing=error.passing))
    except (MemoryError, RuntimeError) as error:
        from nasa.backends.local import is_out_of_memory

        if not is_out_of_memory(error):
            raise
        send(Report(error=("out_of_memory", f"{order.base} does not fit in the worker's memory: {error}".strip(": "))))


def run(order: JobInput, progress: Progress) -> FrozenModel:
    spec, allow = order.spec, partial(_allow, order)
    source = ModelSource(
        order.base, order.delta, spec.options.template, only(LoadOptions, spec.options), order.origin, allow
    )
    limit = spec.options.limit or (EXPORT_CHECK_ROWS if spec.type == "export" else None)
    data = _read(order.files["dataset"], limit, spec.options.columns)
    if isinstance(spec, AlignJob):
        test, harm = (
            _read(order.files["options.test"], None, spec.options.columns),
            _read(order.files["options.harm_data"], MAX_HARM_QUESTIONS),
        )
        options = only(AlignOptions, spec.options)
        report = align(source, data, options, progress, test=test, harm_data=harm, out=order.out, journal=order.journal)
        return report.model_copy(update={"path": None})
    if isinstance(spec, ScoreJob):
        return score(source, data, only(ScoreOptions, spec.options), progress)
    reading = only(DataOptions, spec.options)
    if isinstance(spec, ExportJob):
        folder = order.out.with_name("export")
        exported = export(source, data, reading, progress, form=only(ExportOptions, spec.options), out=folder)
        _zip(folder, order.out)
        return exported
    return {"decide": decide, "evaluate": evaluate}[spec.type](source, data, reading, progress)


def _allow(order: JobInput, name: str) -> None:
    if not (order.origin and name in (order.origin.tokenizer, order.origin.adapter_base)):
        require_allowed(name, order.allowed)


def _zip(folder: Path, file: Path) -> None:
    """Weights do not shrink, so they are stored as they are."""
    try:
        with ZipFile(file, "w") as archive:
            for path in sorted(filter(Path.is_file, folder.rglob("*"))):
                archive.write(path, path.relative_to(folder))
                path.unlink()
    except OSError as error:
        raise StoreError(f"The worker cannot pack the export: {error.strerror}.", passing=True) from error


def _read(files: Sequence[DataFile], limit: int | None, columns: str | None = None) -> Dataset | None:
    return join([read_file(file.path, limit, file.name, columns or file.columns) for file in files]) if files else None


def _send(channel: TextIO, report: Report) -> None:
    print(report.model_dump_json(), file=channel, flush=True)


def _end_with_supervisor() -> None:
    while os.read(0, 1024):
        pass
    os._exit(1)


if __name__ == "__main__":
    main()
