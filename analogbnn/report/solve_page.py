"""The report of `solve`: the specification sheet, and the cheapest design."""

import hashlib
from dataclasses import astuple
from pathlib import Path

from analogbnn.display.content import (
    Chart,
    NextStep,
    Page,
    Panel,
    Report,
    Series,
    Table,
    Tone,
    listed,
    on_log_axis,
)
from analogbnn.display.cost_panel import ENERGY_NOTE, cost_panel, show_area, show_cost
from analogbnn.display.figures import show_distance, show_si, span, with_interval
from analogbnn.display.labels import LEVELS, about_other_levels, non_ideality, score_name, show_score
from analogbnn.display.prose import Prose
from analogbnn.report.card_gaps import first_warnings, further_limits
from analogbnn.report.result_folder import DESIGNS, FRONT, hardware_file
from analogbnn.stats.checks import SURE_SHARE
from analogbnn.stats.divergences import MARGIN
from analogbnn.studies.solving.least_change import DeviceChange
from analogbnn.studies.solving.limits import share_of_chips
from analogbnn.studies.solving.sheet import CORRELATION_TIME
from analogbnn.studies.solving.solution import SheetRow, Solution, circuit_settings
from crossbar import Hardware
from crossbar.base_hardware import in_words
from crossbar.hardware import SolvedFor
from crossbar.nonidealities import BY_NAME
from crossbar.nonidealities.drift import YEAR
from crossbar.programming.spec import specify
from crossbar.programming.time_scales import read_spacing

_AXES = {"energy": ("nJ", 1e9), "area": ("mm²", 1e6), "latency": ("µs", 1e6)}
_IN_BRIEF = {
    "dac_bits": "DACs of {} bits",
    "adc_bits": "ADCs of {} bits",
    "slices": "{} slices",
    "row_copies": "{} copies of a row",
    "column_copies": "{} copies of a column",
    "reads": "{} reads",
}
_SLOW = 1e-5  # seconds between reads: about 100 times what the circuit needs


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


def report(result: Solution) -> Report:
    solved_for = {"solved_for": SolvedFor(model=result.name, device=result.device.name).model_dump()}
    designs = {
        "hardware.toml": (result.hardware, f"the least {result.goal.minimise}."),
        "nearest.toml": (result.nearest, "the nearest design, which does not pass."),
    }
    designs |= {
        name: (hardware, "a point of the front, which was not simulated.")
        for name, hardware in zip(FRONT, result.front.hardware, strict=False)
    }
    files = {
        name: hardware_file(solved_for | in_words(hardware.model_dump(mode="json")), f"A design by analogbnn: {what}")
        for name, (hardware, what) in designs.items()
        if hardware
    }
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    summary = result.summary | {"designs_sha256": checksums}
    if result.hardware:
        summary["hardware_sha256"] = checksums.pop("hardware.toml")
    return Report(_page(result), summary, dict.fromkeys(DESIGNS) | files, sheet_table(result, units=False))


def _page(result: Solution) -> Page:
    spec = specify(result.device, result.given)
    of_the_design = specify(result.device, result.hardware or result.given)
    limits = [*further_limits(of_the_design), *_TEMPLATE.paragraphs("limits", result)]
    panels = [
        Panel("Reading the sheet", _TEMPLATE.text("sheet", result)),
        *listed("Assumptions and limits", limits),
        _design_panel(result),
        _causes_panel(result),
        _front_panel(result),
        result.hardware and result.cost and cost_panel(result.cost, result.hardware.cost),
    ]
    return Page(
        title=f"{result.name} on {result.device.name}: the specification, and the cheapest chip",
        headline=_TEMPLATE.text("headline", result),
        tone=_tone(result),
        table=sheet_table(result, units=True),
        warnings=first_warnings(spec, result.warnings),
        lead=_TEMPLATE.paragraphs("lead", result),
        next_step=_next_step(result),
        panels=[panel for panel in panels if isinstance(panel, Panel)],
    )


def _tone(result: Solution) -> Tone:
    if not result.cost:
        return "bad"
    has_a_catch = is_slow(result) or other_levels_that_differ(result)
    return "good" if result.confirmation.verdict == "equivalent" and not has_a_catch else "open"


def is_slow(result: Solution) -> bool:
    """Whether the design waits long for independent noise."""
    assert result.cost
    waits = read_spacing(result.device, result.given) >= max(result.cost.read_period, _SLOW)
    return waits and result.cost.samples > 1 and result.cost.latency >= _SLOW


def other_levels_that_differ(result: Solution) -> dict[str, str]:
    levels = result.confirmation.levels
    others = [level for level in LEVELS if level in levels and level != result.goal.level]
    return {level: "different" for level in others if levels[level].verdict == "different"}


def circuit_in_brief(hardware: Hardware) -> list[str]:
    """Each setting's range over the layers."""
    values = {name: [getattr(each, name) or 1 for each in hardware.variants] for name in _IN_BRIEF}
    shown = {name: span(own, 3) for name, own in values.items() if "auto" not in own}
    return [_IN_BRIEF[name].format(figures) for name, figures in shown.items() if figures != "1"]


def _next_step(result: Solution) -> NextStep | None:
    if result.hardware:
        return NextStep("study the design in full.", "study", {"hardware": Path("hardware.toml"), "copies": None})
    lesser = {"outputs": "predictive", "predictive": "decisions"}.get(result.goal.level)
    return NextStep(f"ask only for the {LEVELS[lesser]}.", "solve", {"level": lesser}) if lesser else None


def _design_panel(result: Solution) -> Panel:
    found = result.confirmation
    hardware = result.hardware or result.nearest
    assert hardware
    layers = {"by default" if hardware.layers else "every layer": hardware}
    layers |= {name: hardware.for_layer(name) for name in hardware.layers}
    names = [name for name in circuit_settings(hardware) if name != "layers"]
    settings = [(layer, *map(circuit_settings(own).get, names)) for layer, own in layers.items()]
    verdicts = [
        (name, distance.verdict, with_interval(distance), distance.margin)
        for level, name in LEVELS.items()
        if (distance := found.levels.get(level))
    ]
    scores = [
        (score_name(key), show_score(key, found.software[key]), show_score(key, found.analog[key]))
        for key in ("accuracy", "mae", "perplexity", "nll", "calibration_error")
        if key in found.analog
    ]
    tables = [Table(("", *names), settings), Table(("", "verdict", "distance", "margin"), verdicts)]
    if scores:
        tables.append(Table(("", "software", "chip"), scores))
    return Panel("The design, and its confirmation", _TEMPLATE.text("design", result), tables=tables)


def _causes_panel(result: Solution) -> Panel | None:
    if not result.causes:
        return None
    text = _TEMPLATE.text("causes", result)
    rows = [(non_ideality(name), f"{load:,.0%}") for name, load in result.causes.items()]
    return Panel("What takes the margin", text, tables=[Table(("", "share of the margin"), rows)])


def _front_panel(result: Solution) -> Panel:
    name, level, front = result.goal.minimise, result.goal.level, result.tried
    unit, scale = _AXES[name]
    costs = [row[name] * scale for row in front]
    simulated = getattr(result.confirmation.cost, name) * scale
    ends = [min(*costs, simulated), max(*costs, simulated)]
    distances = [on_log_axis(row["distance"], MARGIN) for row in front]
    allowed = front[0]["distance"] * SURE_SHARE / front[0]["load"] if front[0]["load"] else MARGIN
    drawn = [
        Series("by the tile model", costs, distances, "markers", 1),
        Series(f"allowed for the {LEVELS[level]}", ends, [allowed] * 2, "dashed"),
        Series(
            "simulated", [simulated], [on_log_axis(result.confirmation.levels["outputs"].distance, MARGIN)], "points", 2
        ),
    ]
    is_wide = ends[0] > 0 and ends[1] > 20 * ends[0]
    chart = Chart("Cost against distance", f"{name} ({unit})", "distance on the outputs", drawn, is_wide, True)
    text = _TEMPLATE.text("front")
    settings = "dac_bits", "adc_bits", "slices", "column_copies", "reads"
    rows = [
        (
            file,
            show_cost(name, row[name]),
            show_distance(row["distance"]),
            f"{row['load']:,.0%}",
            *map(row.get, settings),
        )
        for file, row in zip(FRONT, front, strict=False)
    ]
    return Panel("The front", text, [chart], [Table(("file", name, "distance", "of the margin", *settings), rows)])


_TEMPLATE = Prose.beside(
    __file__,
    about_other_levels,
    by_how_much,
    change_in_brief,
    circuit_in_brief,
    is_slow,
    life_in_brief,
    non_ideality,
    other_levels_that_differ,
    share_of_chips,
    show_area,
    show_cost,
    CORRELATION_TIME=CORRELATION_TIME,
    ENERGY_NOTE=ENERGY_NOTE,
    LEVELS=LEVELS,
    SURE_SHARE=SURE_SHARE,
)
