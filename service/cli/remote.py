"""The workflows as jobs on a service: upload, submit, wait, and give the same result."""

from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar, cast
from zipfile import ZipFile

from nasa.checkpoints.locations import canonical_name
from nasa.core.files import atomic_folder, check_writable
from nasa.core.options import DataOptions, ExportOptions, ScoreOptions
from nasa.core.progress import Progress
from nasa.core.template import find_template
from nasa.core.values import FrozenModel
from nasa.data.dataset import Dataset
from nasa.methods.registry import AlignOptions
from nasa.reports.alignment import AlignReport
from nasa.reports.answers import Decisions
from nasa.reports.evaluation import Evaluation
from nasa.reports.export import ExportReport
from nasa.reports.score import ScoreReport
from nasa.workflows.align.run import align
from nasa.workflows.decide import decide
from nasa.workflows.evaluate import evaluate
from nasa.workflows.export.run import export
from nasa.workflows.score import score
from nasa.workflows.source import ModelSource

if TYPE_CHECKING:
    from nasa.client import Client

V = TypeVar("V", bound=FrozenModel)
Given = list[Path] | Mapping[str, object] | Dataset | None
"""A dataset that has been read already is only for a local run."""


def runs_on(server: str | None) -> "Remote":
    """Return the workflows of this process, or with a `server` a `Remote`, whose methods take the same arguments."""
    local = SimpleNamespace(score=score, decide=decide, evaluate=evaluate, align=align, export=export)
    return cast(Remote, local) if server is None else Remote(server)


class Remote:
    def __init__(self, url: str) -> None:
        from nasa.client import Client

        self._client = Client(url)  # one for all steps: it waits out a restart only once it has had an answer

    def score(self, source: ModelSource, data: Given, options: ScoreOptions, progress: Progress) -> ScoreReport:
        return self.run(ScoreReport, "score", source, data, options, progress)

    def decide(self, source: ModelSource, data: Given, options: DataOptions, progress: Progress) -> Decisions:
        return self.run(Decisions, "decide", source, data, options, progress)

    def evaluate(self, source: ModelSource, data: Given, options: DataOptions, progress: Progress) -> Evaluation:
        return self.run(Evaluation, "evaluate", source, data, options, progress)

    def align(
        self,
        source: ModelSource,
        data: Given,
        options: AlignOptions,
        progress: Progress,
        *,
        test: Given,
        harm_data: Given,
        out: Path,
    ) -> AlignReport:
        check_writable(out)
        report = self.run(AlignReport, "align", source, data, options, progress, test=test, harm_data=harm_data)
        self._client.download_delta(report.delta, out)
        return report.model_copy(update={"path": str(out)})

    def export(
        self,
        source: ModelSource,
        data: Given,
        options: DataOptions,
        progress: Progress,
        *,
        form: ExportOptions,
        out: Path,
    ) -> ExportReport:
        with atomic_folder(out) as draft:
            report = self.run(ExportReport, "export", source, data, {**dict(options), **dict(form)}, progress)
            progress("Downloading", 0, 0)
            self._client.download_export(str(report.path).split("/")[-2], file := draft / ".zip")
            with ZipFile(file) as archive:
                archive.extractall(draft)
            file.unlink()
        return report.model_copy(update={"path": str(out)})

    def run(
        self,
        kind: type[V],
        verb: str,
        source: ModelSource,
        data: Given,
        options: FrozenModel | dict[str, Any],
        progress: Progress,
        **files: Given,
    ) -> V:
        client = self._client
        progress("Uploading", 0, 0)
        asked = dict(options) | _loading(client, source)
        columns = asked.pop("columns")
        asked |= {name: _upload(client, own, columns if name == "test" else None) for name, own in files.items()}
        job = client.submit(verb, canonical_name(source.model), _upload(client, data, columns), asked)
        return kind.model_validate(client.see_through(job.id, progress), extra="ignore")


def _loading(client: "Client", source: ModelSource) -> dict[str, Any]:
    from nasa.schemas.stored import is_delta_id

    asked = source.options.model_dump()
    asked |= {name: canonical_name(asked[name]) for name in ("tokenizer", "adapter_base") if asked[name]}
    if source.template is not None:
        asked["template"] = find_template(source.template).model_dump()
    if source.delta:
        delta = str(source.delta)
        asked["delta"] = delta if is_delta_id(delta) else client.import_delta(delta).id
    return asked


def _upload(client: "Client", data: Given, columns: str | None) -> list[str] | None:
    assert not isinstance(data, Dataset)
    if isinstance(data, Mapping):
        return [client.upload([{"id": 1, **data}]).id]
    return [client.upload(path, columns=columns).id for path in data or []] or None
