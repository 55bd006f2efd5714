"""What the commands print.

The library names its arguments, as `read_voltage` or `budget=True`. A command shows them as its own flags, in messages
and in a report's next step.
"""

import os
import re
import shlex
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import rich.box
import rich.progress
import rich.table
from rich.console import Console
from rich.text import Text

from analogbnn.cli.options import typed as typed_options
from analogbnn.display.content import NextStep, Report, Table
from analogbnn.display.figures import show
from analogbnn.progress import Progress

_OTHER_NAMES = {"folder": "out", "level": "for", "chip_yield": "yield"}
_COMMANDS = {"study": "deploy"}
_SECONDS_A_LINE = 20  # of progress, where there is no terminal to draw bars in
_WIDEST_COLUMN, _MOST_WRAPPED_COLUMNS = 48, 3
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(9), *range(11, 32), *range(127, 160))}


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


class _Plain(Console):
    """Names from users' files may hold brackets and colons, which rich would read as markup, and control codes."""

    def __init__(self, stderr: bool) -> None:
        super().__init__(markup=False, emoji=False, highlight=False, stderr=stderr, soft_wrap=stderr)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(text.translate(_CONTROLS), **options)


out, errors = _Plain(stderr=False), _Plain(stderr=True)
flags = Flags()  # those of the command that is running


@contextmanager
def progress_bars() -> Iterator[Progress]:
    columns = (
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(20),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    tasks = dict[str, rich.progress.TaskID]()
    last_line = 0.0
    with rich.progress.Progress(*columns, console=errors, disable=not errors.is_terminal) as bars:

        def advance(label: str, done: int, total: int) -> None:
            nonlocal last_line
            new = label not in tasks
            if new:
                tasks[label] = bars.add_task(label)
            if bars.disable and (new or time.monotonic() - last_line > _SECONDS_A_LINE):
                errors.print(f"{label} ..." if new else f"{label} ... {done / max(total, 1):.0%}")
                last_line = time.monotonic()
            bars.update(tasks[label], completed=done, total=total)

        try:
            yield advance
        except KeyboardInterrupt:
            errors.print("Interrupted. The same command goes on from the last checkpoint or finished point.")
            raise


def print_table(table: Table) -> None:
    """Nothing is cut off: long texts wrap, and a table of many columns runs past the terminal's edge."""
    columns = (rich.table.Column(name, overflow="fold", max_width=_WIDEST_COLUMN) for name in table.header)
    box = rich.box.SIMPLE_HEAD
    printed = rich.table.Table(
        *columns, box=box, collapse_padding=True, show_edge=False, show_header=bool(table.header)
    )
    for row in table.rows:
        printed.add_row(*map(show, row))
    if len(printed.columns) > _MOST_WRAPPED_COLUMNS:
        printed.width = out.measure(printed, options=out.options.update_width(10_000)).maximum
    out.print(printed, crop=False)


def complain(message: str) -> None:
    errors.print(flags.in_text(message))


def publish(result: object, folder: Path, context: Any, of_this_result: dict[str, object] | None = None) -> None:
    """Write a result's folder, and print the report's first screen. `context` is the running command's.
    The next command takes the options `of_this_result` in the place of those that were typed."""
    from analogbnn.report.result_folder import report_of, write

    report = flags.in_report(report_of(result))
    if step := report.page.next_step:
        step = replace(step, arguments={**step.arguments, **(of_this_result or {})})
        step = replace(step, command_line=command_line(step, context, folder))
    page = replace(report.page, next_step=step)
    path = write(replace(report, page=page), folder)
    for warning in page.warnings:
        out.print(f"! {warning}")
    out.print(page.headline, style="bold")
    if page.highlights:
        rows = [(each.label, each.value, each.note) for each in page.highlights]
        print_table(Table((), rows))
    if table := report.table or page.table:
        print_table(table)
    for paragraph in page.lead:
        out.print(paragraph)
    if step:
        out.print(f"Next: {step.purpose}")
        out.print(f"  {step.code}", soft_wrap=True)
    out.print(f"Report: {path}", soft_wrap=True)
