"""The commands' flags. Those that mirror an options model are made from it, so the two cannot drift."""

import functools
from collections.abc import Callable, Iterator, Mapping
from inspect import Parameter, Signature, isclass, signature
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from nasa.checkpoints.locations import model_files
from nasa.client import Client, CommandClient
from nasa.core.files import require_apart
from nasa.core.options import parse
from nasa.core.template import BUILTIN_TEMPLATES
from nasa.core.values import FrozenModel

_LOCAL_URL = "http://127.0.0.1:8000"
_OUTPUTS = ("out", "html", "junit", "markdown", "save_score")
_INPUTS = ("data", "test", "train", "harm_data", "delta", "like", "template", "config", "baseline")


def file_option(help: str) -> object:
    return typer.Option(metavar="FILE", help=help)


Files = list[Path] | None
Model = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="A hub id, which may end in @revision, a folder, or the name that --endpoint serves.",
    ),
]
Judge = Annotated[
    str | None,
    typer.Argument(metavar="MODEL", help="A hub id, a folder, or the name that --endpoint serves. Or give --verdicts."),
]
Verdicts = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Take a judge's answers from this column, in place of a MODEL.")
]
Data = Annotated[Files, file_option("A file of items or QA rows. Repeatable. Without it, the built-in set.")]
Delta = Annotated[Path | None, file_option("A delta to apply to the model.")]
TemplateName = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|FILE", help=f"{', '.join(BUILTIN_TEMPLATES)}, a JSON file, or JSON. A delta brings its own."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document. Progress goes to standard error.")]
Html = Annotated[Path | None, file_option("Also write the report as one HTML file.")]
Server = Annotated[
    str | None, typer.Option(metavar="URL", help="Run it as a job on this service, with the key in NASA_API_KEY.")
]
Service = Annotated[
    Client,
    typer.Option(
        "--server",
        metavar="URL",
        help="The service, with the key in NASA_API_KEY.",
        parser=CommandClient,
        default_factory=lambda: _LOCAL_URL,
        show_default=_LOCAL_URL,
    ),
]
Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on. 0 takes a free one.")]


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each parameter that is an options model with one flag for each of the model's fields."""
    models = {}
    flags = [Parameter("typer_context", Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context)]
    for name, parameter in signature(command).parameters.items():
        if isclass(model := parameter.annotation) and issubclass(model, FrozenModel):
            models[name] = model
            flags += _flags(model)
        else:
            flags.append(parameter)

    @functools.wraps(command)
    def run(typer_context: typer.Context, **values: Any) -> None:
        for name, model in models.items():
            given = {field: values.pop(field) for field in model.model_fields}
            values[name] = parse(model, {field: given[field] for field in given if was_typed(typer_context, field)})
        _require_outputs_apart(values)
        command(**values)

    run.__signature__ = Signature(flags)  # type: ignore[attr-defined]
    run.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return run


def was_typed(context: typer.Context, name: str) -> bool:
    return getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE"


def _flags(model: type[FrozenModel]) -> Iterator[Parameter]:
    """Yield a flag for each field. A field whose schema lists its values, such as `method`, becomes a choice."""
    schemas = model.model_json_schema()["properties"]
    for name, field in model.model_fields.items():
        choices = schemas[name].get("enum")
        kind = Literal[tuple(choices)] if choices else field.annotation
        option = typer.Option(_flag(name), help=field.description)
        yield Parameter(name, Parameter.KEYWORD_ONLY, default=field.default, annotation=Annotated[kind, option])


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _require_outputs_apart(values: Mapping[str, Any]) -> None:
    """Refuse to write over a file that the command reads. Only `--save-score` may name `--baseline`, to succeed it."""
    outputs = {_flag(name): values.get(name) for name in _OUTPUTS}
    inputs = {_flag(name): values.get(name) for name in _INPUTS}
    if "config" in values:
        inputs["--config"] = values["config"] or "pyproject.toml"
    models = values.get("models") or [values.get("model")]
    inputs["the model"] = [file for model in models if isinstance(model, str) for file in model_files(model)]
    inputs["--fallback"] = values["second"].fallback if "second" in values else None

    require_apart(outputs, inputs | {"--baseline": None})
    require_apart(outputs | {"--save-score": None}, inputs)
