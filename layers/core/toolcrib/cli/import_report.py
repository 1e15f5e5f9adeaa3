"""How an import or a sync ends: its diff, its notes and its exit status."""

from __future__ import annotations

from typing import TYPE_CHECKING

import typer

from toolcrib.cli.common import note, print_json, say, wait_for_index

if TYPE_CHECKING:
    from toolcrib.client.connection import Connection
    from toolcrib.sources.report import Report

# Lines of one kind, unless it is a dry run.
_MAX_LINES = 20


def count(number: int) -> str:
    return f"{number:,} tool{'' if number == 1 else 's'}"


def finish(c: Connection, report: Report, as_json: bool) -> None:
    """Wait until the tools can be found, and print the report. A refusal makes the status 1."""
    if report.stored and not report.dry_run:
        wait_for_index(c)
    if as_json:
        print_json(report)
    else:
        _print_diff(report)
        for text in report.notes:
            note(text)
    for refusal in report.refused:
        note(f"Refused {refusal.name or 'a definition'}: {refusal.reason}")
    if report.refused:
        raise typer.Exit(1)


def _print_diff(report: Report) -> None:
    was = {name: f" (was {given})" for name, given in report.renamed.items()}
    for lines in (
        [f"+ {name}{was.get(name, '')}" for name in report.added],
        [f"~ {name} ({', '.join(fields)})" for name, fields in report.changed.items()],
        [f"- {name}" for name in report.removed],
        [f"! {name} still needs approval; --loosen accepts its new policy" for name in report.held],
    ):
        shown = lines if report.dry_run else lines[:_MAX_LINES]
        for line in shown:
            say(line)
        if len(lines) > len(shown):
            say(f"{lines[0][0]} and {len(lines) - len(shown):,} more")
    touched = {*report.added, *report.changed}
    counts = {
        "added": len(report.added),
        "changed": len(report.changed),
        "removed": len(report.removed),
        "unchanged": sum(name not in touched for name in report.stored),
        "refused": len(report.refused),
    }
    summary = ", ".join(f"{number:,} {what}" for what, number in counts.items())
    say(f"{'Dry run, nothing stored: ' if report.dry_run else ''}{summary}.")
    if report.stored:
        say(
            f"{report.without_approval:,} of {count(len(report.stored))} will run without approval."
        )
