"""Writing to the terminal. Results go to standard output, and all else to standard error."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from pydantic_core import to_json
from rich import box, progress
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from nasa.core.runs import Progress
from nasa.core.text import printable
from nasa.reports.blocks import Page, Table

_COLOURS = {"good": "green", "bad": "red", "doubt": "yellow"}


def print_page(page: Page) -> None:
    """Print a report without its detail. The verdict comes after the figures, where it stays on the screen."""
    say(page.subject, "bold")
    follows_table = False
    for block in page.without_detail():
        if isinstance(block, Table):
            print_table(block)
        else:
            say(f"\n{block}" if follows_table else block)
        follows_table = isinstance(block, Table)

    print_notes(page.notes)
    say(f"\n{page.verdict}", f"bold {_COLOURS.get(page.tone, '')}")


def print_notes(notes: Sequence[str]) -> None:
    if notes:
        say("\n  ".join(["\nHow it was read:", *notes]))


def print_table(block: Table) -> None:
    say(block.title and f"\n{block.title}", "bold")
    if block.note:
        say(block.note)
    table(block.columns, ([cell.text for cell in row] for row in block.rows), block.left)


def say(text: str = "", style: str = "") -> None:
    Console().print(_escape(text), style=style, soft_wrap=True)


def note(text: str, style: str = "") -> None:
    Console(stderr=True).print(_escape(text), style=style, soft_wrap=True)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        note(f"Warning: {warning}", "yellow")


def table(columns: Iterable[str], rows: Iterable[Sequence[object]], left: Sequence[int] = (0,)) -> None:
    """Print a table whose columns are right-aligned, except those whose index is in `left`."""
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(columns):
        grid.add_column(_escape(name), justify="left" if index in left else "right", overflow="fold")
    for row in rows:
        grid.add_row(*map(_escape, row))
    Console(width=None if sys.stdout.isatty() else 160).print(grid)


def print_json(value: object) -> None:
    """Print a result, or plain values that hold results, as one JSON document."""
    sys.stdout.buffer.write(to_json(value, by_alias=False, inf_nan_mode="null") + b"\n")
    sys.stdout.flush()


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Yield a callback that draws a bar for the current stage on a terminal, or writes a line per stage in a log."""
    console = Console(stderr=True)
    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
    )
    live = console.is_terminal
    with progress.Progress(*columns, console=console, transient=True, disable=not live, redirect_stdout=False) as bar:

        def report(stage: str, done: int, total: int) -> None:
            if not bar.tasks or bar.tasks[0].description != stage:
                for task in bar.task_ids:
                    bar.remove_task(task)
                bar.add_task(stage, total=total or None)
                if not live:
                    note(f"{stage}...")
            bar.update(bar.task_ids[0], completed=done)

        yield report


def _escape(text: object) -> Text:
    """Return a user's text with no markup, and with control characters escaped."""
    return Text(printable(text))
