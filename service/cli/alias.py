"""The commands that list and move a service's aliases."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from nasa.checkpoints.locations import canonical_name
from nasa.schemas.responses import AliasList
from nasa.schemas.stored import Alias
from service.cli import flags
from service.cli.terminal import print_json, say, table

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="List, move and roll back a service's aliases.")
Name = Annotated[str, typer.Argument(metavar="NAME", help="Such as verifier@production.")]
Expected = Annotated[str | None, typer.Option(metavar="TARGET", help="Move only if it points here now.")]
Force = Annotated[
    bool, typer.Option("--force", help="Move it even to a target that is not served, or that answers other questions.")
]
Note = Annotated[str | None, typer.Option(help="Kept in the alias's history.")]


@app.command("list")
def list_(client: flags.Service, as_json: flags.Json = False) -> None:
    """Show where each alias points."""
    _show_all(client.aliases(), as_json)


@app.command("set")
def set_(
    name: Name,
    target: Annotated[str, typer.Argument(metavar="TARGET", help="A delta's id or file, a base, or another alias.")],
    expected: Expected = None,
    note: Note = None,
    force: Force = False,
    fallback: Annotated[
        str | None, typer.Option(metavar="TARGET", help="What answers its abstentions. An empty one takes that away.")
    ] = None,
    *,
    client: flags.Service,
    as_json: flags.Json = False,
) -> None:
    """Create or move an alias."""

    def stored(given: str) -> str:
        return client.import_delta(given).id if Path(given).is_file() else canonical_name(given)

    second = fallback and stored(fallback)
    _show(client.move_alias(name, stored(target), expected=expected, note=note, force=force, fallback=second), as_json)


@app.command()
def rollback(
    name: Name,
    expected: Expected = None,
    note: Note = None,
    force: Force = False,
    *,
    client: flags.Service,
    as_json: flags.Json = False,
) -> None:
    """Undo an alias's last move."""
    _show(client.roll_back(name, expected=expected, note=note, force=force), as_json)


@app.command()
def history(name: Name, client: flags.Service, as_json: flags.Json = False) -> None:
    """Show an alias's last 100 moves."""
    _show_all(client.alias_history(name), as_json)


def _show(alias: Alias, as_json: bool) -> None:
    if as_json:
        print_json(alias)
    else:
        say(f"{alias.name} points at {alias.target}{f', in place of {alias.previous}' if alias.previous else ''}.")
        if alias.fallback:
            say(f"Its fallback is {alias.fallback}.")


def _show_all(aliases: list[Alias], as_json: bool) -> None:
    if as_json:
        return print_json(AliasList(data=aliases))
    rows = [
        [
            alias.name,
            alias.version,
            alias.target + f", then {alias.fallback}" * bool(alias.fallback),
            f"{datetime.fromtimestamp(alias.moved_at, UTC):%F %T}",
            alias.caller or "",
            alias.note or "",
        ]
        for alias in aliases
    ]
    return table(["alias", "version", "target", "moved (UTC)", "by", "note"], rows, left=(0, 2, 3, 4, 5))
