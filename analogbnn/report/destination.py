"""Whether results may be written to a folder: no input is replaced, and no file but the product's own."""

import csv
import json
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from devices.errors import InputError
from devices.files import sha256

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
