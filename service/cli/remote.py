"""Running a verb in this process, or as a job on a service with the same arguments and the same result."""

from collections.abc import Mapping
from typing import Any
from zipfile import ZipFile

from nasa.checkpoints.locations import canonical_name
from nasa.client import Client, ServiceError
from nasa.core.errors import OptionError, UnusableError
from nasa.core.files import atomic_folder, check_writable
from nasa.core.options import DataOptions, Reading
from nasa.core.runs import Progress
from nasa.core.template import find_template
from nasa.data.dataset import Data
from nasa.data.mapping import with_verdicts
from nasa.reports.results import parse_result
from nasa.schemas.stored import is_delta_id
from nasa.workflows.batch import output_format
from nasa.workflows.source import ModelSource
from nasa.workflows.verbs import VERBS


def run_verb(
    client: Client | None,
    verb: str,
    source: ModelSource,
    data: Data,
    options: DataOptions,
    progress: Progress,
    **files: Any,
) -> Any:
    """Run a verb here, or through `client`. `files` are its other inputs, and `out` if it writes something.

    Use one client for all of a command's steps. A new one takes a service that is restarting for a wrong address.
    """
    if client is None:
        return VERBS[verb].run(source, data, options, progress, **files)
    out = files.pop("out", None)

    def run_job(**more: object) -> tuple[str, Any]:
        progress("Uploading", 0, 0)
        try:
            job_options = _upload_inputs(client, source, options, data=data, **files)
            job = client.submit(verb, canonical_name(source.model), job_options.pop("data"), job_options | more)
            return job.id, parse_result(verb, client.see_through(job.id, progress))
        except ServiceError as error:
            if error.report:
                raise UnusableError(str(error), parse_result(verb, error.report)) from error
            raise

    if verb == "decide":
        job, report = run_job(format=out and output_format(out))
        if out:
            client.download_export(job, out)
        return report.model_copy(update={"file": out and report.file.model_copy(update={"path": str(out)})})
    if out is None:
        return run_job()[1]
    if verb == "export":
        with atomic_folder(out) as draft:
            job, report = run_job()
            progress("Downloading", 0, 0)
            client.download_export(job, file := draft / ".zip")
            with ZipFile(file) as archive:
                archive.extractall(draft)
            file.unlink()
    else:
        check_writable(out)
        _, report = run_job()
        client.download_delta(report.delta, out)
    return report.model_copy(update={"path": str(out)})


def _upload_inputs(client: Client, source: ModelSource, options: DataOptions, **files: Any) -> dict[str, Any]:
    """Upload a run's delta and files, and return the options of its job, with their ids."""
    second = source.fallback
    if source.options.endpoint or (second and second.options.endpoint):
        raise OptionError(
            "A service takes no URL from a request. Leave --endpoint out: it reaches the model by its name, through "
            "the endpoint that its operator gave in NASA_ENDPOINTS."
        )
    job = options.model_dump(exclude={"columns", "encoding", "rows"}, exclude_unset=True)  # these go with each upload
    job |= source.options.model_dump(exclude={"endpoint"})
    job |= {name: canonical_name(job[name]) for name in ("tokenizer", "adapter_base") if job[name]}
    if source.delta:
        delta = str(source.delta)
        job["delta"] = delta if is_delta_id(delta) else client.import_delta(delta).id
    if source.like:
        job["like"] = client.import_delta(str(source.like.delta)).id
    if second:
        job["fallback"] = client.import_delta(str(second.delta)).id if second.delta else canonical_name(second.model)
        job["fallback_reason"] = second.options.reason
    fields: tuple[str, ...] = ()
    if source.template is not None:
        template = find_template(source.template)
        job["template"] = template.model_dump()
        fields = template.fields

    reading = Reading().overridden_by(options, fields).model_dump(exclude_defaults=True)
    reading |= options.model_dump(include={"type"}, exclude_unset=True)
    reading["model"] = job.get("delta") or job.get("like") or canonical_name(source.model)
    if source.verdicts:
        job["verdicts"] = source.verdicts
        reading["columns"] = with_verdicts(options.columns, source.verdicts)
    for name, data in files.items():
        uploads = [[{"id": 1, **data}]] if isinstance(data, Mapping) else data or []
        own = {"encoding": options.encoding} if name == "harm_data" else reading
        job[name] = [client.upload(one, **own).id for one in uploads] or None
    return job
