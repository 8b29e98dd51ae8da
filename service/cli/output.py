"""Presenting a command's result: as JSON or tables, with its warnings, and optionally as an HTML file."""

from collections.abc import Sequence
from pathlib import Path

from nasa.core.files import write_text
from nasa.prompting.prompts import Prompt, all_parts
from nasa.reports.describe import describe
from nasa.reports.html import render
from nasa.reports.warnings import Result
from service.cli.terminal import print_json, print_page, say, warn


def present(report: Result, as_json: bool, html: Path | None = None) -> None:
    if as_json:
        print_json(report)
    else:
        show(report)
    warn(report.warnings)
    if html:
        write_text(html, render(report))


def show(report: Result) -> None:
    """Print any result as text and tables."""
    if path := getattr(report, "path", None):
        say(f"Wrote {path}.", "bold")
    print_page(describe(report))


def show_prompts(prompts: Sequence[Prompt]) -> None:
    for prompt in all_parts(prompts):
        places = f"Yes word at {prompt.yes_position}, No word at {prompt.no_position}, NAS from {prompt.first_row}"
        span = f", characters {prompt.span[0]} to {prompt.span[1]} of the context" if prompt.span else ""
        has_nas = prompt.yes_position != prompt.no_position
        say(f"{prompt.id}: {len(prompt.input_ids)} tokens{span}, {places if has_nas else 'no NAS'}", "bold")
        say(f"{prompt.text}\n")
