"""The panel on a prediction's energy, area and latency."""

import math
from dataclasses import astuple

from analogbnn.deployment.cost import MEASURED_OVER_MODELLED_ENERGY, Cost
from analogbnn.display.content import Chart, Panel, Series, Table
from analogbnn.display.figures import show, show_si
from analogbnn.display.prose import Prose
from crossbar.circuits import OVERRIDES, Constants, digital_energy
from crossbar.read_cost import Item, merged, total

_MEASURED_TOPS_PER_WATT = "2.5 to 12.4 on PCM, and 6.4 to 43 on RRAM"  # HERMES, IBM's speech chip and NeuRRAM
_LEAST_SHARE = 1e-4  # of the energy, for the picture


def show_area(area: float | None) -> str:
    if area is None:
        return "-"
    return f"{area * 1e6:.3g} mm²" if area < 1e-4 else f"{area * 1e6:,.0f} mm²"


def show_cost(name: str, value: float | None) -> str:
    """Of `energy`, `area` or `latency`."""
    return show_area(value) if name == "area" else show_si(value, "J" if name == "energy" else "s")


_TEMPLATE = Prose.beside(__file__, show_area, total, MEASURED_OVER_MODELLED=MEASURED_OVER_MODELLED_ENERGY)
ENERGY_NOTE = _TEMPLATE.text("energy_note")


def beside_the_digital_chip(cost: Cost) -> str:
    """For a first screen."""
    return _TEMPLATE.text("beside_the_digital_chip", cost)


def cost_panel(cost: Cost, constants: Constants) -> Panel:
    totals = [
        ("energy", show_si(cost.energy, "J"), show_si(cost.digital_energy, "J")),
        ("latency", show_si(cost.latency, "s"), show_si(cost.digital_latency, "s")),
        ("area", show_area(cost.area), show_area(cost.digital_area)),
        ("predictions a second, with the layers in a pipeline", cost.throughput and f"{cost.throughput:.3g}", None),
        ("time from read to read", show_si(cost.read_period, "s"), None),
        (
            f"TOPS/W; real chips reach {_MEASURED_TOPS_PER_WATT}",
            cost.tops_per_watt and f"{cost.tops_per_watt:.3g}",
            None,
        ),
        ("TOPS/mm², at the peak", cost.tops_per_mm2 and f"{cost.tops_per_mm2:.3g}", None),
        ("tiles", cost.tiles, None),
        ("cells", cost.cells, None),
        ("DAC conversions", cost.dac_conversions, None),
        ("ADC conversions", cost.adc_conversions, None),
        ("layers' digital multiply-adds", cost.digital_layer_macs, cost.digital_macs),
        ("share of the multiply-adds on arrays", f"{cost.analog_share:.1%}", None),
        ("random numbers", None, cost.digital_random_numbers),
    ]
    names = [name for name, item in merged(cost.items, cost.digital_items).items() if item != Item()]
    items = [(name, *_figures(cost.items.get(name)), *_figures(cost.digital_items.get(name))) for name in names]
    once = [
        (name, show_si(item.energy, "J"), show_si(item.time, "s")) for name, item in cost.once.items() if item.energy
    ]
    text = _TEMPLATE.text("panel", cost)
    tables = [
        Table(("", "chip", "digital"), totals),
        Table(("item", "energy", "area", "time", "digital: energy", "area", "time"), items),
        Table(("paid once, or at each recalibration", "energy", "time"), once),
        Table(("constant", "value", "origin"), [_stated(name, constants) for name in _LISTED]),
    ]
    return Panel("Cost", text, [_breakdown(cost, name) for name in ("energy", "area")], tables)


def _figures(item: Item | None) -> list[str | None]:
    values = astuple(item or Item())
    return [
        show_cost(name, value) if value else None
        for name, value in zip(("energy", "area", "latency"), values, strict=True)
    ]


def _breakdown(cost: Cost, figure: str) -> Chart:
    sides = {"chip": cost.items, "digital": cost.digital_items}
    both = {name: getattr(item, figure) for name, item in merged(*sides.values()).items()}
    names = sorted(
        (name for name in both if both[name] > _LEAST_SHARE * sum(both.values())), key=lambda name: -both[name]
    )
    factor, unit = (1.0, "joules") if figure == "energy" else (1e6, "mm²")
    series = [
        Series(
            side,
            range(len(names)),
            [factor * getattr(items.get(name, Item()), figure) or math.nan for name in names],
            "points",
            k,
        )
        for k, (side, items) in enumerate(sides.items(), start=1)
    ]
    return Chart(f"Where the {figure} goes", unit, "", series, log_x=True, categories=names)


_LISTED = [name for name in Constants.model_fields if name not in ("samples", "overrides")]


def _stated(name: str, constants: Constants) -> tuple[str, str, str]:
    value = getattr(constants, name)
    if name in constants.overrides or value != Constants.model_fields[name].default:
        return name, show(value), "given"
    if name in OVERRIDES and name.startswith("digital"):
        return name, show(digital_energy(name, constants)), "assumed"
    return (name, "-", "from the circuit models") if name in OVERRIDES else (name, show(value), "assumed")
