"""What a column's name says about it."""

import re
import unicodedata
from typing import NamedTuple

from devices.reading.units import ELECTRICAL, SYMBOLS, Unit, parse_unit, temperature_scale

# The first role that one of a name's words has wins, so "target conductance" is a state and "cell current" a current.
_WORDS = {
    "statistic": "std|stdev|stddev|sigma|sd|error|err|variance|compliance|range|series|cumulative",
    "temperature": "temperatures?|temp",
    "state": "states?|levels?|[gr]?targets?|setting|control|setpoint",
    "counts": "counts?|frequency|freq|hits|occurrences|events",
    "time": "time|timestamp|datetime|date|elapsed|age",
    "conductance": "conductances?|cond",
    "resistance": "resistances?|res",
    "current": "currents?|curr",
    "voltage": "voltages?|bias",
    "cell": "cells?|devices?|dev|dut|addr|address",
    "value": "values?|readings?|signal|noise|bins?|edges",
    "index": "index|idx|samples?|points?|reads?|rows?|repeat|cycle|iteration|no|number",
}
# Short symbols count only as a name's first word.
_SYMBOLS = {
    "time": "t",
    "conductance": "g(read|meas)?",
    "resistance": "r(read|meas)?",
    "current": "i(read|meas|d|dd|ds|g|s|ss)?|[ab]i|(drain|gate|source)i",
    "voltage": "v(read|meas|d|dd|ds|g|gs|s|wl|bl|pulse|set|reset|prog|write|erase)?|[ab]v|(drain|gate|source)v",
    "index": "n",
}


class Heading(NamedTuple):
    """`unit_text` may be a unit that is not known, and then `unit` is None.

    `by_row` says that each row had its own unit, so that the numbers are in SI by now.
    """

    role: str | None
    unit: Unit | None
    unit_text: str
    words: tuple[str, ...]
    by_row: bool = False

    def in_si(self, quantity: str) -> "Heading":
        return Heading(quantity, Unit(quantity, 1.0), SYMBOLS[quantity], self.words, by_row=True)


def plain(name: str) -> str:
    """A name without the differences that do not count: case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def without_unit(name: str) -> str:
    return re.sub(r"\s*[(\[].*[)\]]\s*$", "", unicodedata.normalize("NFKC", name))


def read_heading(name: str, unit_text: str = "") -> Heading:
    """Understands `G (uS)`, `G [uS]`, `G/uS`, `G_uS`, `G in uS`, and a unit given apart."""
    name = unicodedata.normalize("NFKC", name).strip()
    name = re.sub(r"^smu\w*\.|(\[\d+\])+$", "", name, flags=re.IGNORECASE)  # as in `Smu1.Time[1][1]`
    name = re.sub(r"\s+-\s+plot\s*\d+$", "", name, flags=re.IGNORECASE)  # LabVIEW's export of a graph
    # A unit may have words after it, as in `G (uS) @ 0.2 V` and `G_uS_cell1`.
    inner = re.fullmatch(r"(.+?)\s*[(\[_]([^()\[\]_\s]{2,})[)\]_](.+)", name)
    if inner and parse_unit(inner[2]):
        name = f"{inner[1]} {inner[3]} ({inner[2]})"
    stem = without_unit(name)
    unit_text = unit_text.strip("-()[] ") or name[len(stem) :].strip(" ()[]")
    *first, last = re.split(r"[\s_/,:.-]+", stem.strip(" _/,:.-"))
    role = _role(stem)
    if role == "temperature" or (temperature_scale(unit_text or last) and _words(stem)[:1] in (("t",), ("bake",))):
        return Heading("temperature", None, unit_text or last, _words(stem))
    if not unit_text and (unit := parse_unit(last, role)):
        # A lone letter is a unit only if the name agrees: "cell A" is not a current.
        agrees = bool(first) and unit.quantity == _role(" ".join(first))
        is_label = bool(first) and re.fullmatch(r"[+-]?\d+", first[-1]) and _role(" ".join(first)) in (None, "state")
        if is_label:  # "10 uS" names a state, and says nothing of the readings' unit
            return Heading(None, None, "", ())
        is_a_limit = unit.quantity == "time" and role in ELECTRICAL  # "res min" is in no minutes
        if not is_a_limit and (agrees or (len(last) > 1 and (first or role is None)) or (first and last == "S")):
            stem = " ".join(first)
            unit_text = last
            role = _role(stem)
    unit = parse_unit(unit_text, role) if unit_text else None
    if unit and role not in ("state", "statistic"):
        role = unit.quantity
    return Heading(role, unit, unit_text, _words(stem))


def _words(stem: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", stem).casefold()))


def _role(stem: str) -> str | None:
    words = _words(stem)
    if plain(stem) in ("xvalue", "xaxis"):
        return "time"
    if stem.strip() == "#" or plain(stem) == "id":
        return "index"
    for role, pattern in _WORDS.items():
        named = any(re.fullmatch(pattern, word) for word in words)
        if named or (role in _SYMBOLS and any(re.fullmatch(_SYMBOLS[role], "".join(words[:k])) for k in (1, 2))):
            return role
    return None
