"""The commands that list, follow and cancel a service's jobs, and show their rows."""

from datetime import UTC, datetime
from itertools import islice
from typing import Annotated

import typer

from nasa.core.errors import OptionError
from nasa.reports.blocks import Table
from nasa.schemas.jobs import Job, RowFilter, Status
from nasa.schemas.stored import Page
from service.cli import flags
from service.cli.terminal import print_json, print_table, progress_bar, say, table

app = typer.Typer(rich_markup_mode=None, help="List, follow and cancel a service's jobs, and show their rows.")
Id = Annotated[str, typer.Argument(metavar="JOB", help="The job's id.")]


@app.callback(invoke_without_command=True)
@app.command("list")
def list_(
    context: typer.Context,
    status: Annotated[Status | None, typer.Option(help="Show only the jobs in this state.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most jobs to show.")] = 20,
    *,
    client: flags.Service,
    as_json: flags.Json = False,
) -> None:
    """Show the newest jobs."""
    if command := context.invoked_subcommand:
        if any(flags.was_typed(context, name) for name in context.params):
            raise OptionError(f"Flags go after the command, as in: nasa jobs {command} --server URL")
        return
    jobs = list(islice((job for job in client.jobs() if status in (None, job.status)), limit + 1))
    if as_json:
        print_json(Page[Job](data=jobs[:limit], has_more=len(jobs) > limit))
    else:
        table(["job", "type", "status", "made (UTC)", "by", "name", ""], map(_cells, jobs[:limit]), left=range(7))


@app.command()
def follow(id: Id, client: flags.Service, as_json: flags.Json = False) -> None:
    """Show a job's progress until it ends. Ctrl-C leaves it running. The exit status is 2 unless it succeeds."""
    with progress_bar() as progress:
        client.wait(id, progress)
    _show(client.job(id), as_json)


@app.command()
def rows(
    id: Id,
    show: Annotated[RowFilter, typer.Option(help="Which rows. With unsure, the least sure come first.")] = "all",
    search: Annotated[str, typer.Option(help="Show only the items with these words in a text, or this id.")] = "",
    against: Annotated[str | None, typer.Option(metavar="JOB", help="Another job, to compare with.")] = None,
    offset: Annotated[int, typer.Option(help="The number of rows to skip.")] = 0,
    *,
    client: flags.Service,
    as_json: flags.Json = False,
) -> None:
    """Show up to 1,000 of the items that a job answered, with their labels and answers."""
    if show == "different" and not against:
        raise OptionError("--show different needs --against, with the job to compare with.")
    page = client.rows(id, show, search, against=against, offset=offset)
    if as_json:
        print_json(page)
    elif not (page.counts.all or search):
        say(
            "The two jobs have no item in common."
            if against
            else "It has no rows. A job has them once it has a result."
        )
    else:
        total = getattr(page.counts, show)
        print_table(
            Table(
                f"{len(page.data):,} of {total:,} rows",
                (dict(row, texts=" | ".join(row.texts.values())[:200]) for row in page.data),
            )
        )


@app.command()
def cancel(id: Id, client: flags.Service, as_json: flags.Json = False) -> None:
    """Cancel a job that is queued or running."""
    _show(client.cancel(id), as_json)


def _show(job: Job, as_json: bool) -> None:
    if as_json:
        print_json(job)
    else:
        say(" ".join(filter(None, (f"{job.id}: {job.status}.", job.summary, job.delta and f"It made {job.delta}."))))


def _cells(job: Job) -> list[str]:
    detail = job.summary or (job.error.message if job.error else job.progress.stage if job.progress else "")
    made = f"{datetime.fromtimestamp(job.created_at, UTC):%F %R}"
    return [
        job.id,
        job.type,
        job.status,
        made,
        job.caller or "",
        job.name or ", ".join(job.dataset_names),
        detail[:200],
    ]
