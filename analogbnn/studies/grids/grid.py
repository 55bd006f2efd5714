"""A grid of settings, in which every list is an axis, and the question that it answers."""

import itertools
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import model_validator

import devices
from analogbnn.studies.grids.runner import check_grid
from crossbar import Hardware
from crossbar.base_hardware import is_off
from crossbar.hardware import on_its_base
from crossbar.nonidealities import NON_IDEALITIES, without
from devices import Device
from devices.errors import InputError
from devices.settings import Settings, unknown


class Find(Settings):
    """The smallest or the largest value of one axis from which the chip stays equivalent."""

    smallest: str | None = None
    largest: str | None = None
    against: Literal["software", "off"] = "software"
    on: Literal["outputs", "predictive", "decisions"] = "outputs"

    @property
    def verdict(self) -> str:
        """Its name in a row."""
        return "verdict" if self.on == "outputs" else f"{self.on}_verdict"

    @model_validator(mode="after")
    def _one_question(self) -> Self:
        if (self.smallest is None) == (self.largest is None):
            raise InputError("[find] takes one of smallest and largest")
        return self


@dataclass(frozen=True)
class Grid:
    """Settings are named as `seed`, `hardware.adc_bits` or `card.conductance.levels`."""

    fixed: dict[str, Any]
    axes: dict[str, list[Any]]
    cards: dict[str, Device]
    find: Find | None
    asked: str | None

    @property
    def combinations(self) -> list[dict[str, Any]]:
        return [dict(zip(self.axes, values, strict=True)) for values in itertools.product(*self.axes.values())]

    def chip(self, settings: dict[str, Any]) -> tuple[Device, Hardware]:
        card = _applied(settings, "card", self.cards[str(settings["device"])].model_dump())
        return Device.model_validate(card), Hardware.model_validate(on_its_base(_applied(settings, "hardware", {})))

    def baseline(self, settings: dict[str, Any]) -> tuple[Device, Hardware] | None:
        """The same chip with the asked non-ideality off, if the question is against that."""
        if not (self.find and self.find.against == "off" and self.asked):
            return None
        table, _, name = self.asked.partition(".")
        switches = {kind: kind.hardware_off() if table == "hardware" else kind.card_off for kind in NON_IDEALITIES}
        kinds = [kind for kind, names in switches.items() if any(f"{name}.".startswith(f"{each}.") for each in names)]
        return without(kinds, *self.chip(settings)) if kinds else self.chip(settings | {self.asked: "off"})


def grid_of(content: dict[str, Any], card_named: Callable[[str], Device]) -> Grid:
    """From settings with the tables `hardware`, `card` and `find`."""
    find = Find(**content["find"]) if "find" in content else None
    settings = _flat({name: value for name, value in content.items() if name != "find"})
    for name in settings:
        table, _, rest = name.partition(".")
        known: Any = {"hardware": Hardware, "card": Device}.get(table)
        if known and name != "hardware.base" and rest.partition(".")[0] not in known.model_fields:
            raise InputError(unknown(f"{table} setting", rest, list(known.model_fields)))
    axes = {name: values for name, values in settings.items() if _is_axis(name, values)}
    if empty := [name for name, values in axes.items() if not values]:
        raise InputError(f"the list for {empty[0]} is empty")
    check_grid(math.prod(map(len, axes.values())))
    cards = {name: card_named(name) for name in map(str, axes.get("device", [settings["device"]]))}
    fixed = {name: value for name, value in settings.items() if name not in axes}
    return Grid(fixed, axes, cards, find, _asked(find, axes) if find else None)


def _flat(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def _is_axis(name: str, value: Any) -> bool:
    """Where a setting is itself a list, its axis is a list of lists."""
    is_a_list = name.endswith(("conductance_range", "output_gains", "output_offsets", "coefficients"))
    return isinstance(value, list) and (not is_a_list or any(isinstance(v, list) for v in value))


def _asked(find: Find, axes: dict[str, list[Any]]) -> str:
    name = find.smallest or find.largest
    matches = [axis for axis in axes if f".{axis}".endswith(f".{name}")]
    if len(matches) != 1:
        others = f"; the lists are {', '.join(axes)}" if axes else ""
        raise InputError(f"[find] must name one list, written out as in {name} = [4, 5, 6]{others}")
    if not all(is_number(value) or value is None or is_off(value) for value in axes[matches[0]]):
        raise InputError(f"[find] needs a list of numbers, and {matches[0]} is not one")
    if find.against == "off" and "." not in matches[0]:
        raise InputError(f'against = "off" needs a setting of the hardware or the card, not {matches[0]}')
    return matches[0]


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _applied(settings: dict[str, Any], table: str, to: dict[str, Any]) -> dict[str, Any]:
    """`to`, with the table's dotted settings written into it."""
    for name, value in settings.items():
        if name.startswith(f"{table}."):
            if table == "card" and is_off(value):
                value = None
            *path, last = name.split(".")[1:]
            place = to
            for key in path:
                place = place.setdefault(key, {})
                if not isinstance(place, dict):
                    raise InputError(f"{name}: there is no {key} to change")
            place[last] = devices.load(value).shape if last == "shape" and value else value
    return to
