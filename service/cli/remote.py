"""The runs of `nasa.runs`, done by a service: upload, submit, wait, and give the same result."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from nasa.engine.checkpoint import canonical_name
from nasa.files import check_writable
from nasa.options import AlignOptions, DataOptions
from nasa.progress import Progress
from nasa.reports.alignment import AlignReport
from nasa.reports.answers import Decisions
from nasa.reports.evaluation import Evaluation
from nasa.reports.score import ScoreReport
from nasa.runs import Source
from nasa.template import find_template
from nasa.values import Value
from service.client import Client
from worker.store.deltas import is_delta_id

V = TypeVar("V", bound=Value)
Given = list[Path] | Mapping[str, object] | None


class Remote:
    def __init__(self, url: str) -> None:
        self._url = url

    def score(self, source: Source, data: Given, options: DataOptions, progress: Progress) -> ScoreReport:
        return self.run(ScoreReport, "score", source, data, options, progress)

    def decide(self, source: Source, data: Given, options: DataOptions, progress: Progress) -> Decisions:
        return self.run(Decisions, "decide", source, data, options, progress)

    def evaluate(self, source: Source, data: Given, options: DataOptions, progress: Progress) -> Evaluation:
        return self.run(Evaluation, "evaluate", source, data, options, progress)

    def align(
        self,
        source: Source,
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
        with Client(self._url) as client:
            client.download_delta(report.delta, out)
        return report.model_copy(update={"path": str(out)})

    def run(
        self, kind: type[V], verb: str, source: Source, data: Given, options: Value, progress: Progress, **files: Given
    ) -> V:
        with Client(self._url) as client:
            progress("Uploading", 0, 0)
            asked = options.model_dump() | _loading(client, source)
            asked |= {name: _upload(client, given) for name, given in files.items()}
            job = client.submit(verb, canonical_name(source.model), _upload(client, data), asked)
            return kind.model_validate(client.see_through(job.id, progress), extra="ignore")


def _loading(client: Client, source: Source) -> dict[str, Any]:
    asked = source.options.model_dump()
    if source.template is not None:
        asked["template"] = find_template(source.template).model_dump()
    if source.delta:
        asked["delta"] = str(source.delta) if is_delta_id(str(source.delta)) else client.import_delta(source.delta).id
    return asked


def _upload(client: Client, data: Given) -> list[str] | None:
    if isinstance(data, Mapping):
        return [client.upload([{"id": 1, **data}]).id]
    return [client.upload(path).id for path in data or []] or None
