"""The model card of a folded read-out."""

import json
import shlex
from collections.abc import Mapping

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from nasa.delta.manifest import Manifest
from nasa.reports.export import ExportReport
from nasa.workflows.export.serving_config import ServingConfig

_ENVIRONMENT = Environment(
    loader=PackageLoader("nasa.reports"), undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
)


def model_card(
    report: ExportReport, config: ServingConfig, manifest: Manifest, licence: Mapping[str, str], *, is_bare: bool
) -> str:
    """Return the card. `is_bare` says that the message is one field's text. Users' text is shown in indented blocks."""
    assert config.chat
    base = manifest.base
    header = {**licence, "pipeline_tag": "text-generation", "tags": ["nasa-align"]}
    if base.revision:  # only a hub id has one
        header["base_model"] = base.model
    request = {
        "model": "verifier",
        "messages": [{"role": "user", "content": config.chat.example}],
        "logprobs": True,
        "top_logprobs": min(len(config.chat.replies), 20),
    }
    return _ENVIRONMENT.get_template("model_card.md").render(
        header=yaml.safe_dump(header),
        request=shlex.quote(json.dumps(request, ensure_ascii=False)),
        report=report,
        config=config,
        manifest=manifest,
        licence=licence,
        is_bare=is_bare,
    )
