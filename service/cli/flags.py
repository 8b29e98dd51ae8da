"""The commands' flags. Those that mirror an options model are made from it, so the two cannot drift."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from nasa.core.options import parse
from nasa.core.template import NAMED
from nasa.core.values import FrozenModel

Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="A hub id, which may end in @revision, or a folder.", show_default=False)
]
Data = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="A file of items or QA rows. Repeatable. Without it, the built-in set."),
]
Delta = Annotated[Path | None, typer.Option(metavar="FILE", help="A delta to apply to the model.")]
TemplateName = Annotated[
    str | None, typer.Option(metavar="NAME|FILE", help=f"{', '.join(NAMED)}, or a JSON file. A delta brings its own.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document. Progress goes to standard error.")]
Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the report as one HTML file.")]
Server = Annotated[
    str | None, typer.Option(metavar="URL", help="Run it as a job on this service, with the key in NASA_API_KEY.")
]
Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on. 0 takes a free one.")]


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each parameter that is an options model with one flag for each of the model's fields."""
    parameters = inspect.signature(command).parameters.values()
    models = {own.name: own.annotation for own in parameters if _is_options(own.annotation)}

    @functools.wraps(command)
    def run(**given: Any) -> None:
        for name, kind in models.items():
            given[name] = parse(kind, {field: given.pop(field) for field in kind.model_fields})
        command(**given)

    flags = [flag for own in parameters for flag in (_flags(own.annotation) if own.name in models else [own])]
    run.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    run.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return run


def _is_options(annotation: object) -> bool:
    return inspect.isclass(annotation) and issubclass(annotation, FrozenModel)


def _flags(kind: type[FrozenModel]) -> list[inspect.Parameter]:
    """A field whose schema lists its values, as `method` lists the registered methods, becomes a choice."""
    schemas = kind.model_json_schema()["properties"]
    choices = {name: Literal[tuple(schema["enum"])] for name, schema in schemas.items() if "enum" in schema}
    return [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=field.default,
            annotation=Annotated[
                choices.get(name, field.annotation), typer.Option(f"--{name.replace('_', '-')}", help=field.description)
            ],
        )
        for name, field in kind.model_fields.items()
    ]
