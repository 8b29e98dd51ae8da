"""The entry point of a job's process, `python -m worker.process`: it runs one job and exits when stdin closes."""

import os
import sys
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path
from zipfile import ZipFile

from nasa.core.errors import NasaError, UnusableError, error_type
from nasa.core.host import tune_process
from nasa.core.options import LoadOptions, only
from nasa.core.runs import Progress
from nasa.core.text import printable, worded_for
from nasa.core.values import FrozenModel
from nasa.data.dataset import Data
from nasa.data.streams import open_streams
from nasa.data.writers import format_of
from nasa.reports.answers import Decisions
from nasa.reports.rows import receiving_rows
from nasa.schemas.jobs import DecideJobOptions, JobProgress
from nasa.workflows.batch import run_batch
from nasa.workflows.source import ModelSource
from nasa.workflows.verbs import VERBS
from worker.allowlist import require_allowed
from worker.errors import StoreError
from worker.messages import JobInput, JobMessage, failure, unrecordable
from worker.rows_file import write_rows


def main() -> None:
    tune_process()
    channel = os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8")
    os.dup2(2, 1)  # whatever a library prints goes to the log, not among the messages
    job = JobInput.model_validate_json(sys.stdin.buffer.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()

    def report_progress(stage: str, done: int, total: int) -> None:
        progress = JobProgress(stage=printable(stage), done=done, total=total)
        print(JobMessage(progress=progress).model_dump_json(), file=channel)

    print(last_message(job, report_progress), file=channel)


def last_message(job: JobInput, progress: Progress) -> str:
    """Run the job, and return the line that holds its result or its error."""
    try:
        with worded_for(job.spec.interface), receiving_rows(partial(write_rows, job.rows)):
            result = run(job, progress)
    except NasaError as error:
        outcome = failure(error_type(error), str(error), retryable=error.retryable)
        report = error.report.model_dump(mode="json") if isinstance(error, UnusableError) else None
        return outcome.model_copy(update={"result": report}).model_dump_json()
    except (MemoryError, RuntimeError) as error:
        from nasa.backends.local import is_out_of_memory

        if not is_out_of_memory(error):
            raise
        message = f"{job.base} does not fit in the worker's memory: {error}".strip(": ")
        return failure("out_of_memory", message).model_dump_json()
    try:
        return JobMessage(result=result.model_dump(mode="json")).model_dump_json()
    except ValueError as error:  # another attempt would give the same result
        return unrecordable(error).model_dump_json()


def run(job: JobInput, progress: Progress) -> FrozenModel:
    spec = job.spec
    verb = VERBS[spec.type]
    options = only(verb.options, spec.options)
    loading = only(LoadOptions, spec.options)
    source = ModelSource(job.base, job.delta, spec.options.template, loading, job.origin, partial(_allow, job))
    source = source.through(job.endpoints)
    if job.second and spec.type == "align":
        source = source.fitted_like(job.second[1], job.second[0])
        source = replace(source, like=source.like and source.like.through(job.endpoints))
    elif job.second:
        shared = {} if job.second[0] in job.endpoints else loading.model_dump(exclude={"tokenizer", "adapter_base"})
        reason = getattr(spec.options, "fallback_reason", None)
        shared |= {"reason": reason} | ({"chunk": None} if reason else {})
        second = ModelSource(*job.second, None, LoadOptions(**shared), allow=source.allow)
        source = replace(source, fallback=second.through(job.endpoints))
    if column := getattr(spec.options, "verdicts", None):
        source = replace(source, model="").or_verdicts(column)
    files = {field: sources or None for field, sources in job.files.items()}
    data = files.pop("dataset")

    if spec.type == "decide":
        return _decide(job, source, data, spec.options, progress)
    workflow = partial(verb.run, source, data, options, progress, **files)
    if spec.type == "export":
        report = workflow(out=(folder := job.out.with_name("export")))
        _zip(folder, job.out)
        return report
    if spec.type == "refit":
        return workflow(out=job.out, journal=job.journal)
    if spec.type == "align":
        return workflow(out=job.out, journal=job.journal).model_copy(update={"path": None})
    return workflow()


def _decide(job: JobInput, source: ModelSource, data: Data, options: DecideJobOptions, progress: Progress) -> Decisions:
    """Write the rows with their answers to a file. Unless the job names a format, the result lists the answers too."""
    with open_streams(data, options, source.expected) as streams:
        name = streams[0].name.lower().removesuffix(".gz").replace(".xlsx", ".csv")
        format_ = options.format or format_of(name) or "jsonl"
        return run_batch(
            source,
            streams,
            options,
            progress,
            out=job.out,
            format_=format_,
            journal=job.journal,
            keep_answers=not options.format,
        )


def _allow(job: JobInput, name: str) -> None:
    if not (job.origin and name in (job.origin.tokenizer, job.origin.adapter_base)):
        require_allowed(name, job.allowed)


def _zip(folder: Path, file: Path) -> None:
    """Move a folder's files into a zip file, uncompressed, since weights do not compress."""
    try:
        with ZipFile(file, "w") as archive:
            for path in sorted(filter(Path.is_file, folder.rglob("*"))):
                archive.write(path, path.relative_to(folder))
                path.unlink()
    except OSError as error:
        raise StoreError(f"The worker cannot pack the export: {error.strerror}.", retryable=True) from error


def _exit_with_parent() -> None:
    while os.read(0, 1024):
        pass
    os._exit(1)


if __name__ == "__main__":
    main()
