"""The commands that keep a service going: drift, refit, delete, backup and restore."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nasa.core.errors import OptionError
from nasa.reports.alignment import RefitReport
from nasa.schemas.responses import DriftList
from nasa.stats.drift import MIN_COUNT
from service.cli import flags
from service.cli.output import present
from service.cli.terminal import print_json, progress_bar, say, table, warn

if TYPE_CHECKING:
    from worker.backup import Contents

_SHARES = {"yes": "Yes", "abstained": "abstained", "out_of_domain": "out of domain", "accuracy": "accuracy"}
Name = Annotated[str, typer.Argument(metavar="NAME", help="A served name, such as verifier@production.")]
File = Annotated[Path, typer.Argument(metavar="FILE", help="The backup, which is a zip file.")]


def drift(
    accept: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="First take this name's recent shares of answers as its usual ones."),
    ] = None,
    *,
    client: flags.Service,
    as_json: flags.Json = False,
) -> None:
    """Show how each served name's last 100 decisions differ from those at fitting, and from its own past."""
    if accept:
        client.accept_drift(accept)
    models = client.drift()
    if as_json:
        return print_json(DriftList(data=models))
    rows = []
    for one in models:
        now = one.recent if one.recent.items else None
        pairs = ([getattr(rates, name, None) for rates in (one.at_fitting, now)] for name in _SHARES)
        cells = (" → ".join("-" if share is None else f"{share:.0%}" for share in pair) for pair in pairs)
        share = one.true_yes_share and "{value:.0%} ({low:.0%} to {high:.0%})".format(**dict(one.true_yes_share))
        rows.append([one.model, *cells, one.labelled, one.sampled, share or "-"])
    table(["at fitting → now", *_SHARES.values(), "labels", "sample", "true share of Yes"], rows)
    for one in models:
        if one.sampled < MIN_COUNT <= one.reviewed:
            say(
                f"{one.model} has no accuracy yet, since too many of the decisions that were drawn at random are new, "
                "were skipped, or are held by another reviewer. A hold ends after ten minutes. Review some more."
            )
    return warn(f"{one.model}: {reason}" for one in models for reason in one.reasons)


def refit(
    name: Name,
    data: Annotated[flags.Files, flags.file_option("The original rows, if the service lacks them.")] = None,
    test: Annotated[flags.Files, flags.file_option("Other rows of the original task, to compare on.")] = None,
    feedback_only: Annotated[bool, typer.Option("--feedback-only", help="Leave the original rows out.")] = False,
    time_limit: Annotated[float | None, typer.Option(help="The seconds after which auto gives up on tuning.")] = None,
    *,
    client: flags.Service,
    html: flags.Html = None,
    as_json: flags.Json = False,
) -> None:
    """Fit a new delta to a served name's feedback and original rows, and compare the two. No alias is moved."""
    with progress_bar() as progress:
        datasets, tests = ([client.upload(path, model=name).id for path in paths or ()] for paths in (data, test))
        options = {"test": tests, "feedback_only": feedback_only, "time_limit": time_limit}
        job = client.submit("refit", name, datasets, {key: value for key, value in options.items() if value})
        report = RefitReport.model_validate(client.see_through(job.id, progress), extra="ignore")
    present(report, as_json, html)
    if not as_json:
        say(f"No alias was moved. To try the refit, ask for {report.delta}.")
        if job.target and report.verdict == "beat":
            say(f"To promote it: nasa alias set {name} {report.delta}")


def delete(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Datasets, deltas, jobs or logged decisions.")],
    *,
    client: flags.Service,
) -> None:
    """Delete from a service. What an alias, its history or an open job needs is refused."""
    if wrong := [id_ for id_ in ids if not re.fullmatch(r"(dataset|delta|job|decision)-[0-9a-f]+", id_)]:
        raise OptionError(f"{wrong[0]} is not the id of a dataset, a delta, a job or a decision.")
    for id_ in ids:
        client.delete(id_)
        say(f"Deleted {id_}.")


def backup(file: File) -> None:
    """Back up the store under NASA_HOME. The service may be running."""
    from worker.backup import backup

    _show_contents(f"Wrote {file}", backup(file))


def restore(
    file: File, force: Annotated[bool, typer.Option("--force", help="Replace a store that is not empty.")] = False
) -> None:
    """Restore a backup into NASA_HOME. The service may be running."""
    from worker.backup import restore

    _show_contents(f"Restored {file}", restore(file, force=force))


def _show_contents(what: str, contents: "Contents") -> None:
    say(f"{what}: {', '.join(f'{count:,} {name}' for name, count in contents.rows.items())}.")
    warn(f"The stored file {key} was lost before the backup. Upload it again." for key in contents.missing)
