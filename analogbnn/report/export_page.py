"""The report of an export."""

import hashlib
from dataclasses import dataclass
from typing import Any

from analogbnn.deployment.chip_layers import NamedArray
from analogbnn.display.content import FloorPlan, Highlight, Page, Panel, Report, Table
from analogbnn.display.figures import plural
from analogbnn.serialising import versions
from devices import Device

_FILES = {
    "targets/": "each tile's target conductances, as plain matrices in µS",
    "program.json": "the converters' settings, and each digital operation around the tiles",
    "golden.npz": "each tile's DAC codes for some inputs, and its expected ADC codes with their tolerance",
    "chip.onnx": "the whole network, as an error-free chip computes it",
    "chip.h5": "the simulated chip, which takes measured conductances back",
}


@dataclass(frozen=True)
class Export:
    """`program` is what program.json holds. A file that could not be made is None."""

    name: str
    device: Device
    arrays: list[NamedArray]
    program: dict[str, Any]
    files: dict[str, bytes | None]
    cautions: list[str]


def report(result: Export) -> Report:
    tiles = [each for named in result.arrays if not named.array.is_transposed for each in _tiles_of(named)]
    filled = sum(rows * columns for _, rows, columns in tiles) / len(tiles)
    lead = ["Program each tile to its targets, and check it against its golden vectors."]
    calibrations = [each["calibration"] for each in result.program["arrays"]]
    if any(each["is_fitted"] for each in calibrations):
        lead.append("The digital constants are fitted to this one chip's silicon.")
    elif any(each["is_needed"] for each in calibrations):
        lead.append(
            "A study of this design counts on calibrated columns, so then recalibrate the chip, and export again."
        )
    written = [(name, what) for name, what in _FILES.items() if result.files.get(name, b"") is not None]
    layers = plural(len(result.program["layers"]), "layer")
    page = Page(
        title=f"{result.name} on {result.device.name}, to program",
        headline=f"Exported {plural(len(tiles), 'tile')} of {layers}, for {result.name} on {result.device.name}.",
        tone="open" if result.cautions else "good",
        highlights=[Highlight("Tiles", f"{len(tiles):,}", f"{filled:.0%} of their cells are used")],
        table=Table(("file", "what it holds"), written),
        warnings=result.cautions,
        lead=lead,
        picture=FloorPlan("Floor plan: each tile, and the cells that it uses", tiles),
        panels=[Panel("Arrays", "In the order of the floor plan.", tables=[_arrays(result)])],
    )
    summary = {
        "format": "analogbnn-export-summary",
        "version": 1,
        "model": result.name,
        "device": result.device.name,
        "tiles": len(tiles),
        "warnings": result.cautions,
        "versions": versions("torch"),
        "files_sha256": {name: hashlib.sha256(each).hexdigest() for name, each in result.files.items() if each},
    }
    return Report(page, summary, result.files)


def _tiles_of(named: NamedArray) -> list[tuple[str, float, float]]:
    hardware, (rows, columns) = named.array.spec.hardware, named.array.program.size
    return [
        (
            named.label,
            (place.rows.stop - place.rows.start) / (hardware.rows or rows),
            (place.columns.stop - place.columns.start) / (hardware.columns or columns),
        )
        for _, place, _ in named.tiles
    ]


def _arrays(result: Export) -> Table:
    rows = [
        (
            named.label,
            f"{named.source.name}, from its other side" if named.source else named.name,
            " x ".join(map(str, named.array.program.size)),
            len(named.tiles),
            ", ".join(each.name for each in named.array_map.design.steps) or "nearest levels",
        )
        for named in result.arrays
    ]
    return Table(("layer", "its tiles' names start with", "rows x columns", "tiles", "steps"), rows)
