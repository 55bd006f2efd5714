"""Finding a device by name, path or shape; or the figures in a paper's table, as NeuroSim takes them."""

import json
import tomllib
from importlib import resources
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from devices.cards.device import VERSION, Device
from devices.cards.pulses import MOST_PULSES, Pulses, PulseSteps, bend_of_label, neurosim_curve
from devices.cards.sections import Conductance, Curve, Programming, ReadNoise
from devices.errors import InputError, mistakes_in
from devices.files import read_settings
from devices.settings import unknown, with_plain_keys
from devices.shapes.families import FAMILIES, find_family, usage
from devices.shapes.from_scipy import is_distribution, shape_of
from devices.shapes.shape import Shape

FOLDER = Path(str(resources.files("calibration_data")))
# Before version 4, only its note said that a programming error came from a pulse ramp.
_BASES_IN_NOTES = {
    "The scatter about a pulse ramp.": "ramp",
    "The scatter between the cycles of a pulse ramp.": "cycles",
}
USAGE = "ramp:STATES,ON_OFF,LABEL_UP,LABEL_DOWN,NOISE[,MAXIMUM_US]"
_USUAL_MAXIMUM = 25.0  # uS


def built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.json"), key=lambda path: path.stem)}


def load(device: str | PathLike[str] | Any) -> Device:
    """A built-in device such as "mtj", the card at a path, or a bare shape, which has no limits.

    A bare shape is a text such as "student-t:4", or a distribution such as `scipy.stats.gamma(2)`. A text such as
    "ramp:97,12.5,2.4,-4.88,3.5%" gives a paper's states, on/off ratio, two labels and write noise.
    """
    if isinstance(device, Device):
        return device
    if is_distribution(device):
        return _bare(shape_of(device))
    if not isinstance(device, str | PathLike):
        raise InputError(f"a device is a name, a path or a distribution, not a {type(device).__name__}")
    if isinstance(device, str):
        name = device.strip().lower()
        if name in built_in():
            return _read(built_in()[name])
        if name.partition(":")[0].strip() == "ramp":
            return from_a_table(name.partition(":")[2].strip())
        if find_family(name.partition(":")[0].strip()):
            return _bare(Shape.parse(name))
    path = Path(device)
    try:
        if path.is_file():
            return _read(path)
    except OSError as error:
        raise InputError(f"{path}: the device card cannot be read ({error.strerror})") from None
    if path.suffix in (".json", ".toml") or len(path.parts) > 1 or path.is_dir():
        raise InputError(f"{path}: there is no such card file")
    raise InputError(
        unknown("device", str(device), [*built_in(), *map(usage, FAMILIES), USAGE]) + ", or give a card's path"
    )


def _bare(shape: Shape) -> Device:
    return Device(version=1, name=str(shape), read_noise=ReadNoise(shape=shape, origin="assumed", note="A bare shape."))


def _read(path: Path) -> Device:
    with mistakes_in(f"{path}: not a usable device card"):
        parse, language = (tomllib.loads, "TOML") if path.suffix.lower() == ".toml" else (json.loads, "JSON")
        content = with_plain_keys(read_settings(path, parse, language))
        if not isinstance(content, dict) or content.get("format") != "analogbnn-device":
            raise InputError('it lacks "format": "analogbnn-device"')
        if content.get("version") not in range(1, VERSION + 1):
            raise InputError(
                f"its version is {content.get('version')!r}, and this release reads 1 to {VERSION}; upgrade analogbnn"
            )
        if content["version"] < 4 and isinstance(errors := content.get("programming"), dict):
            errors.setdefault("basis", _BASES_IN_NOTES.get(str(errors.get("note")), "writes"))
        return Device.model_validate(content)


def from_a_table(text: str) -> Device:
    """STATES pulses cross the range. NOISE is one pulse's std as a share of the range, or with % a percentage."""
    try:
        numbers = [float(each.strip().removesuffix("%")) / (100 if "%" in each else 1) for each in text.split(",")]
        states, on_off, label_up, label_down, noise, maximum = [*numbers, *[_USUAL_MAXIMUM] * (len(numbers) == 5)]
    except ValueError:
        raise InputError(f"a device from a table is {USAGE}, such as ramp:97,12.5,2.4,-4.88,3.5%") from None
    if not (np.isfinite(numbers).all() and 2 <= states <= MOST_PULSES and states.is_integer()):
        raise InputError(f"{USAGE}: STATES is a whole number from 2 to {MOST_PULSES:,}, and all must be finite")
    if on_off <= 1 or maximum <= 0 or not 0 <= noise <= 0.5:
        raise InputError(f"{USAGE}: ON_OFF is above 1, MAXIMUM_US above 0, and NOISE a share such as 0.035, or 3.5%")
    low, high = 1e-6 * maximum / on_off, 1e-6 * maximum
    std = Curve(conductance=(low,), values=(noise * (high - low),))

    def steps(label: float, direction: int) -> PulseSteps:
        """On that curve a step is a straight line in the conductance."""
        change = neurosim_curve(bend_of_label(label), np.array([0, 1]) + direction / states) - [0, 1]
        return PulseSteps(mean=Curve(conductance=(low, high), values=tuple(change * (high - low))), std=std)

    landings = low + (high - low) * neurosim_curve(bend_of_label(label_up), np.linspace(0, 1, int(states) + 1))
    scale = "" if len(numbers) == 6 else f" The maximum of {_USUAL_MAXIMUM:g} µS is assumed."
    return Device(
        name=f"ramp:{text}",
        description="A device from a table of states, on/off ratio, non-linearity labels and write noise.",
        conductance=Conductance.with_levels_at(landings, origin="published", note=f"Where the pulses up land.{scale}"),
        programming=Programming(std=std, origin="assumed", note="One pulse's noise, as verified writes leave it."),
        pulses=Pulses(up=steps(label_up, 1), down=steps(label_down, -1), origin="published"),
    )
