"""The specification sheet of `solve`, with its figures in their units."""

from dataclasses import astuple

from analogbnn.display.content import Table
from analogbnn.display.figures import show_si
from analogbnn.display.labels import non_ideality
from analogbnn.studies.solving.least_change import DeviceChange
from analogbnn.studies.solving.sheet import CORRELATION_TIME
from analogbnn.studies.solving.solution import SheetRow, Solution
from crossbar.nonidealities import BY_NAME
from crossbar.nonidealities.drift import YEAR


def change_in_brief(change: DeviceChange) -> str:
    cause, unit, has, needs = astuple(change)
    if not (quantity := BY_NAME[cause].quantity):
        return BY_NAME[cause].remedy
    if has is None or needs is None:
        return f"no {non_ideality(cause)}"
    return f"{quantity.name} from {_figure(has, unit)} to {_figure(needs, unit)}"


def life_in_brief(result: Solution) -> str:
    if result.life == YEAR:
        life = "a year"
    else:
        life = f"{result.life / YEAR:.3g} years" if result.life > YEAR else show_si(result.life, "s")
    return life if result.temperature is None else f"{life} at {result.temperature:g} °C"


def sheet_table(result: Solution, units: bool) -> Table:
    def row(each: SheetRow) -> list[str]:
        has = "some" if not each.bound else "not stated" if each.has is None else _figure(each.has, each.unit)
        enough = {True: "yes", False: f"no{by_how_much(each, ',')}", None: "-"}[each.enough]
        name = f"drift in {life_in_brief(result)}" if each.quantity == "drift" else each.quantity
        if units:
            return [name, _needs(each), has, enough, each.unit if each.unit != "seconds" else ""]
        return [name + " / range" * (each.unit == "of the range"), _needs(each), has, enough]

    header = ["Specification sheet" if units else "", "needs", "device has", "enough", *["measured in"] * units]
    return Table(header, [*map(row, result.specification)])


def _needs(row: SheetRow) -> str:
    if not row.bound:
        return "-"
    if row.limit is None:
        return "none passes"
    if row.is_free:
        return "any" if row.quantity == CORRELATION_TIME else "any tried"
    return f"{'≥' if row.bound == 'at least' else '≤'} {_figure(row.limit, row.unit)}"


def by_how_much(row: SheetRow, before: str = "") -> str:
    return f"{before} by {_times(row.factor)}" if row.factor else ""


def _figure(value: float, unit: str) -> str:
    if unit == "seconds":
        return show_si(float(f"{value:.2g}"), "s").replace(".00", "")
    rounded = value if unit == "levels" else float(f"{value:.2g}")
    if unit.startswith("of the"):
        return f"{100 * rounded:.10f}".rstrip("0").rstrip(".") + "%"
    return f"{rounded:g}{' Ω' * unit.startswith('ohms')}"


def _times(factor: float | None) -> str:
    return f"{float(f'{factor:.2g}'):,.{1 if factor and factor < 9.95 else 0}f}x"
