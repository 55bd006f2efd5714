"""What the commands print."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import rich.box
import rich.progress
import rich.table
from rich.console import Console
from rich.text import Text

from analogbnn.cli.flags import Flags, command_line
from analogbnn.display.content import Table
from analogbnn.display.figures import show
from analogbnn.progress import Progress

_SECONDS_A_LINE = 20  # of progress, where there is no terminal to draw bars in
_WIDEST_COLUMN, _MOST_WRAPPED_COLUMNS = 48, 3
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(9), *range(11, 32), *range(127, 160))}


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
