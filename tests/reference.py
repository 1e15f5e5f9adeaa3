"""The docs' tables that come from the code. `python -m tests.reference` rewrites them."""

import inspect
import json
import re
from pathlib import Path

import typer

from toolcrib.cli import app
from toolcrib.client.config_file import Config
from toolcrib.operations import all_operations
from toolcrib.settings import Settings

DOCS = Path(__file__).parents[1] / "docs"


def routes():
    yield "Route", "Role", "Does"
    for operation in sorted(all_operations(), key=lambda each: each.path):
        summary = inspect.getdoc(operation.function).splitlines()[0]
        yield f"`{operation.method} {operation.path}`", operation.role, summary


def settings():
    yield "Variable", "Default", "Meaning"
    for name, field in Settings.model_fields.items():
        default = " ".join(field.default) if isinstance(field.default, tuple) else field.default
        shown = "" if default in (None, "") else f"`{default}`"
        yield f"`TOOLCRIB_{name.upper()}`", shown, field.description


def commands(group=None, path="toolcrib"):
    if group is None:
        yield "Command", "Does", "Options"
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{path} {name}")
        else:
            arguments = [p for p in command.params if p.param_type_name == "argument"]
            words = [p.name.upper() if p.required else f"[{p.name.upper()}]" for p in arguments]
            options = [p.opts[0] for p in command.params if p not in arguments]
            shown = " ".join(f"`{option}`" for option in options if option != "--json")
            yield f"`{' '.join([path, name, *words])}`", command.help.splitlines()[0], shown


def pages():
    """Yield each page with the text that it should have."""
    for page, rows in (("http-api", routes), ("settings", settings), ("cli", commands)):
        head, *body = rows()
        lines = [f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body)]
        path = DOCS / f"{page}.md"
        before, after = re.split(r"(?s)(?<=<!-- generated -->).*(?=<!-- /)", path.read_text())
        yield path, "\n".join([before, *lines, after])
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema"
    } | Config.model_json_schema()
    yield DOCS / "toolcrib.schema.json", json.dumps(schema, indent=2) + "\n"


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text)
