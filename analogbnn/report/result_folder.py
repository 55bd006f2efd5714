"""Writing a result's folder. No input is replaced, and no file but the product's own."""

import base64
import csv
import importlib
import io
import json
import os
import tempfile
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2
import tomli_w

from analogbnn.display.charts import png
from analogbnn.display.content import Page, Report
from analogbnn.display.figures import show
from analogbnn.serialising import plain
from devices.errors import InputError
from devices.files import as_path, sha256, write_whole

REPORT = ("report.html", "summary.json")
EXPORTED = ("chip.h5", "program.json", "golden.npz", "chip.onnx")
FRONT = tuple(f"front/{number}.toml" for number in range(1, 13))
DESIGNS = ("hardware.toml", "nearest.toml", *FRONT)
# The start of each file holds one of these, in every release. Early reports named no generator.
_MARKS = {
    "report.html": (b'<meta name="generator" content="analogbnn">', b".finding { border-left: 6px solid;"),
    "summary.json": (b'"format": "analogbnn-',),
    "aihwkit_model.py": (b'"""The chip in chip.h5 as an aihwkit model',),
    "samples.h5": (b"analogbnn-samples",),
    "chip.h5": (b"analogbnn-chip",),
}
# Users type and edit these too, so the summary beside them holds their checksums.
_TYPED_TOO = {"device.json": "card_sha256", "hardware.toml": "hardware_sha256"}
_START = 1 << 16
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


def check_destination(folder: Path, names: Iterable[str], inputs: Iterable[object] = ()) -> None:
    """Fails before the long work, not after it, and leaves nothing behind. `inputs` may hold more than paths."""
    nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(
            f"{folder}: results cannot be written there ({error.strerror}); give another `folder`"
        ) from None
    # Path.is_file raises for a text that is too long to be a file's name, as a mixture's may be.
    files = [each for each in inputs if isinstance(each, str | Path) and os.path.isfile(each)]  # noqa: PTH113
    checksums = checksums_in(folder)
    for path in (folder / name for name in names if (folder / name).exists()):
        if any(path.samefile(each) for each in files):
            raise InputError(f"{path}: it is an input, and a result would replace it; give another `folder`")
        if not _is_own(path, folder, checksums):
            raise InputError(
                f"{path}: analogbnn did not write it, and a result would replace it; move it, or give another `folder`"
            )


def checksums_in(folder: Path) -> dict[str, str]:
    """Of the files that the result in that folder wrote, and that bear no mark."""
    summary = _summary_in(folder)
    found = summary.get("designs_sha256") or summary.get("files_sha256")
    return found if isinstance(found, dict) else {}


def _is_own(path: Path, folder: Path, checksums: dict[str, str]) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_START)
    if path.name == "results.csv":
        header = next(csv.reader(start.decode(errors="replace").splitlines()[:1]), [])
        return {"distance", "low", "high", "verdict"} <= {*header}
    if path.name not in _MARKS | _TYPED_TOO:
        return checksums.get(path.relative_to(folder).as_posix()) == sha256(path)
    if path.name in _TYPED_TOO:
        summary = _summary_in(folder)
        if path.name == "device.json" and "card_sha256" not in summary:  # an early fit wrote no checksum
            return summary.get("format") == "analogbnn-fit-summary" and "hardware_sha256" not in summary
        return summary.get(_TYPED_TOO[path.name]) == sha256(path)
    return any(mark in start for mark in _MARKS[path.name])


def _summary_in(folder: Path) -> dict:
    try:
        return dict(json.loads((folder / "summary.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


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
