"""Writing a result's folder."""

import base64
import csv
import importlib
import io
import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2
import tomli_w

from analogbnn.display.charts import png
from analogbnn.display.content import Page, Report
from analogbnn.display.figures import show
from analogbnn.report.destination import check_destination, checksums_in
from analogbnn.serialising import plain
from devices.errors import InputError
from devices.files import as_path, write_whole

# By a result's class, the module whose `report` draws it. Each is imported when it is needed: a fit needs no torch.
_PAGES = {
    "Fit": "fit_page",
    "CurveFit": "curve_page",
    "Study": "study.study_page",
    "DeviceStudies": "study.devices_page",
    "Sweep": "sweep_page",
    "Solution": "solve_page",
    "Learning": "learn_page",
    "Export": "export_page",
    "StressTest": "stress_page",
}


def write_report(result: object, folder: str | PathLike[str]) -> Path:
    """Write report.html, summary.json and the data files of any result. Returns the report's path."""
    return write(report_of(result), as_path(folder))


def report_of(result: object) -> Report:
    if (module := _PAGES.get(type(result).__name__)) is None:
        raise InputError(
            f"`result` must come from study(), solve(), sweep() or devices.fit(), not be a {type(result).__name__}"
        )
    return importlib.import_module(f"analogbnn.report.{module}").report(result)


def write(report: Report, folder: Path) -> Path:
    """No file is replaced until all of them are complete."""
    text = json.dumps(plain(report.summary), indent=2, allow_nan=False) + "\n"
    files = {**report.files, "report.html": html(report.page).encode(), "summary.json": text.encode()}
    if any(name.startswith("targets/") for name in files):  # an earlier export's tiles must not pass for this one's
        present = (f"targets/{path.name}" for path in (folder / "targets").glob("*.csv"))
        files |= dict.fromkeys(({*present} & checksums_in(folder).keys()) - files.keys())
    check_destination(folder, files)
    write_whole({folder / name: content for name, content in files.items() if content is not None})
    for name in (name for name, content in files.items() if content is None):
        (folder / name).unlink(missing_ok=True)
    return folder / "report.html"


def csv_file(rows: Sequence[dict[str, Any]]) -> bytes:
    def cell(value: Any) -> Any:
        """A spreadsheet would run a text that starts like a formula."""
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    names = dict.fromkeys(key for row in sorted(rows, key=len)[::-1] for key in row)
    writer = csv.DictWriter(text := io.StringIO(), list(names))
    writer.writerow({name: cell(name) for name in names})
    writer.writerows({key: cell(value) for key, value in plain(row).items()} for row in rows)
    return text.getvalue().encode()


def hardware_file(settings: dict[str, Any], comment: str) -> bytes:
    return f"# {' '.join(comment.split())}\n{tomli_w.dumps({'version': 1} | settings)}".encode()


def html(page: Page) -> str:
    templates = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    templates.filters.update(show=show, image=lambda chart: base64.b64encode(png(chart)).decode())
    return templates.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).render(page=page)
