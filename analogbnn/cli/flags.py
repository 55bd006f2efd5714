"""The library names its arguments, as `read_voltage` or `budget=True`. A command shows them as its own flags, in
messages and in a report's next step."""

import os
import re
import shlex
import subprocess
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from analogbnn.cli.options import typed as typed_options
from analogbnn.display.content import NextStep, Report

_OTHER_NAMES = {"folder": "out", "level": "for", "chip_yield": "yield"}
_COMMANDS = {"study": "deploy"}


class Flags:
    def __init__(self, flags: Iterable[str] = ()) -> None:
        self.known = {*flags}

    def in_text(self, text: str) -> str:
        text = re.sub(r"^Error: (\w+): Input", r"Error: `\1`: Input", text)  # as a setting's own check puts it
        return re.sub(r"`(\w+)(?:=([^`\s]+))?`", self._flag, text)

    def in_report(self, report: Report) -> Report:
        page = replace(
            report.page,
            lead=[*map(self.in_text, report.page.lead)],
            warnings=[*map(self.in_text, report.page.warnings)],
            panels=[
                replace(panel, text=self.in_text(panel.text), points=[*map(self.in_text, panel.points)])
                for panel in report.page.panels
            ],
        )
        texts = {
            key: [*map(self.in_text, report.summary[key])] for key in report.summary.keys() & {"warnings", "failures"}
        }
        return replace(report, page=page, summary=report.summary | texts)

    def _flag(self, match: re.Match[str]) -> str:
        name, value = match.groups()
        flag = f"--{_OTHER_NAMES.get(name, name).replace('_', '-')}"
        if flag not in self.known:
            return match[0]
        return flag if value in (None, "True") else f"{flag} {value}"


def command_line(step: NextStep, context: Any, folder: Path) -> str:
    """`context` is that of the command that ran. Another command gets the options that both have, and a subfolder.
    So does another study, which would replace this one's report; a grid goes on in its own folder."""
    name = _COMMANDS.get(step.call, step.call)
    options = {option.name: option for option in context.parent.command.commands[name].params}
    typed = typed_options(context) if step.keeps_arguments else {}
    if name != context.info_name:
        typed["out"] = folder / name
    elif name == "deploy":
        typed["out"] = folder / next(iter(step.arguments), name)
    changed = {key: folder / value if isinstance(value, Path) else value for key, value in step.arguments.items()}
    words = ["analogbnn", name]
    for key, value in (typed | changed).items():
        if option := options.get(key):
            words += _words(option, value)
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _words(option: Any, value: object) -> list[str]:
    if isinstance(value, bool):
        return [] if value == option.default else (option.opts if value else option.secondary_opts)[:1]
    values = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [word for each in values for word in (option.opts[0], str(each))]
