"""The report of `solve`: the specification sheet, and the cheapest design."""

import hashlib
import math
from pathlib import Path
from typing import Any

from analogbnn.report.content import (
    LOG_AXIS_NOTE,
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
from analogbnn.report.cost_panel import ENERGY_NOTE, cost_panel, show_area, show_cost
from analogbnn.report.device_panel import origin_caution
from analogbnn.report.figures import plural, show_distance, show_si
from analogbnn.report.labels import LEVELS, non_ideality, score_name, show_score
from analogbnn.report.study.card_gaps import OPTIMISTIC, assumptions, what_the_spec_lacks
from analogbnn.report.writing import hardware_file
from analogbnn.stats.checks import SURE_SHARE
from analogbnn.studies.solving.sheet import Requirement
from analogbnn.studies.solving.solution import Solution, circuit_settings
from crossbar import Hardware
from crossbar.nonidealities.drift import YEAR
from crossbar.programming.spec import extrapolations, specify
from crossbar.programming.time_scales import read_spacing

_AXES = {"energy": ("nJ", 1e9), "area": ("mm²", 1e6), "latency": ("µs", 1e6)}
_SLOW = 1e-5  # seconds between reads: about 100 times what the circuit needs
_SHOWN_UP_TO = 3  # times the design's cost


def report(result: Solution) -> Report:
    summary, file = result.summary, None
    if result.hardware:
        about = f"From analogbnn solve: the least {result.goal.minimise} for {result.name} on {result.device.name}."
        file = hardware_file(_as_typed(result.hardware), about)
        summary["hardware_sha256"] = hashlib.sha256(file).hexdigest()
    return Report(_page(result), summary, {"hardware.toml": file}, _sheet(result, units=False))


def _page(result: Solution) -> Page:
    spec, (headline, tone) = specify(result.device, result.given), _headline(result)
    warnings = [*what_the_spec_lacks(spec), *result.warnings, *(f"{message}." for message in extrapolations(spec))]
    cautions = [*origin_caution(result.device), *([] if result.given.output_noise else [OPTIMISTIC])]
    if not result.goal.chip_yield:
        cautions.append(
            "Each limit is that of one chip, and chips differ, most of all in stuck-at faults. "
            "`chip_yield` asks for a share of them."
        )
    panels = [
        Panel("Reading the sheet", _about_the_sheet(result)),
        *listed("Assumptions and limits", cautions),
        _design_panel(result),
        _causes_panel(result),
        _front_panel(result),
        result.hardware and result.cost and cost_panel(result.cost, result.hardware.cost),
    ]
    return Page(
        title=f"{result.name} on {result.device.name}: the specification, and the cheapest chip",
        headline=headline,
        tone=tone,
        table=_sheet(result, units=True),
        warnings=[*warnings, *assumptions(spec)],
        lead=[_about_the_device(result), *_about_the_design(result)],
        next_step=_next_step(result),
        panels=[panel for panel in panels if isinstance(panel, Panel)],
    )


def _next_step(result: Solution) -> NextStep | None:
    if result.hardware:
        return NextStep("study the design in full.", "study", {"hardware": Path("hardware.toml")})
    lesser = {"outputs": "predictive", "predictive": "decisions"}.get(result.goal.level)
    return NextStep(f"ask only for the {LEVELS[lesser]}.", "solve", {"level": lesser}) if lesser else None


def _headline(result: Solution) -> tuple[str, Tone]:
    level = LEVELS[result.goal.level]
    if not (result.cost and result.confirmation):
        obstacles = [non_ideality(name) for name, load in result.causes.items() if load > SURE_SHARE]
        largest = " and ".join(non_ideality(name) for name in [*result.causes][:2])
        cause = (
            f"In the way: {', '.join(obstacles)}." if obstacles else f"No one cause is enough; the largest: {largest}."
        )
        return f"No circuit keeps the network's {level} on this device. {cause}", "bad"
    price = show_cost(result.goal.minimise, getattr(result.cost, result.goal.minimise))
    price += "" if result.goal.minimise == "area" else " a prediction"
    if result.confirmation["verdict"] == "equivalent":
        works = f"This device can keep the network's {level}, with a chip of {price}."
        if result.cost.samples > 1 and read_spacing(result.device, result.given) >= max(result.cost.read_period, _SLOW):
            return (
                f"{works} But its reads are far apart: a prediction takes {show_si(result.cost.latency, 's')}.",
                "open",
            )
        return works, "good"
    return f"A chip of {price} seems to keep the network's {level}, but its confirmation is inconclusive.", "open"


def _about_the_device(result: Solution) -> str:
    missed = [each for each in result.sheet if each.enough is False]
    if not missed:
        return "The device meets each limit for which it has a figure."
    names = ", ".join(f"{each.quantity}{f' by {_times(each.factor)}' if each.factor else ''}" for each in missed)
    text, short = f"The device misses: {names}.", {each.quantity for each in missed}
    if result.hardware and "levels" in short and any(each.slices for each in result.hardware.variants):
        text += " The design makes up for the levels by bit slicing."
    if result.hardware and "correlation time" in short:
        waits = "The chip waits between reads for independent noise."
        text += f" {'Its samples are correlated, and so worth less.' if result.given.read_interval else waits}"
    return text


def _about_the_design(result: Solution) -> list[str]:
    hardware, cost = result.hardware, result.cost
    if not (hardware and cost) and result.confirmation and result.causes.get("correlated reads", 0) > 1:
        samples, worth = result.confirmation["cost"]["samples"], result.confirmation["effective_samples"]
        return [f"A prediction's {samples} samples are worth {worth:.1f} independent ones. Try a longer read_interval."]
    if not (hardware and cost):
        return ["Short of a better device, try `write_verify` or `train_for_device`."]

    def span(name: str) -> str:
        values = {getattr(each, name) or 1 for each in hardware.variants}
        return f"{min(values)} to {max(values)}" if len(values) > 1 else str(min(values))

    slices = f"{span('slices')} slice{'s' * (span('slices') != '1')}{', by layer' * bool(hardware.layers)}"
    return [
        f"The design of least {result.goal.minimise}, in hardware.toml: {hardware.rows} x {hardware.columns} tiles, "
        f"{hardware.input_scaling} input scaling, DACs of {span('dac_bits')} bits, ADCs of {span('adc_bits')} bits and "
        f"{slices}. A prediction of {plural(cost.samples, 'sample')} takes "
        f"{show_si(cost.energy, 'J')} (digital: {show_si(cost.digital_energy, 'J')}) and "
        f"{show_si(cost.latency, 's')}, on {show_area(cost.area)}. {ENERGY_NOTE}"
    ]


def _about_the_sheet(result: Solution) -> str:
    life = (
        f"{result.life / YEAR:.3g} years"
        if result.life > YEAR
        else "a year"
        if result.life == YEAR
        else show_si(result.life, "s")
    )
    verdict = result.together["verdict"] if result.together else None
    together = {
        "equivalent": "Those together were confirmed on other inputs and seeds.",
        "inconclusive": "The confirmation of the limits together is inconclusive.",
    }.get(str(verdict), "No set of limits was confirmed together.")
    return (
        f"The limits are for one slice and perfect converters. Those alone have all else ideal too. {together} "
        f"Drift is the rms change over {life}, which `age` sets. The correlation time's limit is a "
        "third of the time between reads, and the device's is a third of its wait for independent noise."
    )


def _sheet(result: Solution, units: bool) -> Table:
    def row(each: Requirement) -> list[str]:
        sign = {"at least": "≥ ", "at most": "≤ "}.get(str(each.bound), "")
        alone, together = (
            f"{sign}{_figure(limit, each.unit)}" if limit else "-" for limit in (each.needs, each.needs_together)
        )
        alone = "any tried" if each.any_tried else "none passes" if each.bound and each.needs is None else alone
        has = "some" if not each.bound else "not stated" if each.has is None else _figure(each.has, each.unit)
        enough = {True: "yes" if each.enough_together is not False else "only alone", False: "no", None: "-"}[
            each.enough
        ]
        enough += f", by {_times(each.factor)}" if each.enough is False and each.factor else ""
        if units:
            return [each.quantity, alone, together, has, enough, each.unit if each.unit != "seconds" else ""]
        return [each.quantity + " / range" * (each.unit == "of the range"), alone, together, has, enough]

    header = [
        "Specification sheet" if units else "",
        "needs, alone",
        "together",
        "device has",
        "enough",
        *(["measured in"] if units else []),
    ]
    return Table(header, [*map(row, result.sheet)])


def _figure(value: float, unit: str) -> str:
    if unit == "seconds":
        return show_si(float(f"{value:.2g}"), "s").replace(".00", "")
    rounded = value if unit == "levels" else float(f"{value:.2g}")
    if unit.startswith("of the"):
        return f"{100 * rounded:.10f}".rstrip("0").rstrip(".") + "%"
    return f"{rounded:g}{' Ω' * unit.startswith('ohms')}"


def _times(factor: float | None) -> str:
    return f"{float(f'{factor:.2g}'):,.{1 if factor and factor < 9.95 else 0}f}x"


def _design_panel(result: Solution) -> Panel | None:
    if not (found := result.confirmation):
        return None
    rows = [
        (
            name,
            each["verdict"],
            show_distance(*(each[key] for key in ("distance", "low", "high") if each[key] is not None)),
            each["margin"],
        )
        for level, name in LEVELS.items()
        if (each := found.get(level))
    ]
    text = (
        f"{'The design' if result.hardware else 'The last design that the search offered'} was studied on "
        f"{found['inputs']} inputs that the search did not see, with {found['samples']} samples each for the "
        f"distances and {found['cost']['samples']} for a prediction, the "
        f"{result.sampling.engine} engine and seed {found['seed']}. Only the {LEVELS[result.goal.level]} had to be "
        f"decided. {found[result.goal.level]['reason'] or ''}"
    )
    if chips := found["yield"]:
        text += f" Of {chips['chips']} chips, {chips['share']:.0%} are within the margin "
        text += f"({chips['low']:.0%} to {chips['high']:.0%})."
    tables = [Table(("", "verdict", "distance", "margin"), rows)]
    if scores := [
        name for name in ("accuracy", "mae", "perplexity", "nll", "calibration_error") if name in found["analog"]
    ]:
        tables.append(
            Table(
                ("", "software", "chip"),
                [
                    (score_name(key), *(show_score(key, found[side][key]) for side in ("software", "analog")))
                    for key in scores
                ],
            )
        )
    if hardware := result.hardware:
        layers = {"by default" if hardware.layers else "every layer": hardware} | {
            name: hardware.for_layer(name) for name in hardware.layers
        }
        names = [*circuit_settings(hardware)][:-1]
        tables.insert(
            0, Table(("", *names), [(layer, *[*circuit_settings(own).values()][:-1]) for layer, own in layers.items()])
        )
    return Panel("The design, and its confirmation", text, tables=tables)


def _causes_panel(result: Solution) -> Panel | None:
    if not result.causes:
        return None
    text = (
        f"Each non-ideality alone, on {'the design' if result.hardware else 'the best circuit tried'}. Together they "
        f"may take {SURE_SHARE:.0%} of the margin. A share goes about as the square of an error."
    )
    rows = [(non_ideality(name), f"{load:,.0%}") for name, load in result.causes.items()]
    return Panel("What takes the margin", text, tables=[Table(("", "share of the margin"), rows)])


def _front_panel(result: Solution) -> Panel:
    name, level = result.goal.minimise, result.goal.level
    (unit, scale), margin = _AXES[name], result.margin

    def series(label: str, rows: list[Any], style: Any, colour: int | None) -> Series:
        return Series(
            label,
            [row[name] * scale for row in rows],
            [on_log_axis(row["distance"], margin) for row in rows],
            style,
            colour,
        )

    dearest = _SHOWN_UP_TO * getattr(result.cost, name) if result.cost else math.inf
    tried, front = (
        [row for row in rows if row[name] <= dearest] for rows in (result.tried, result.front.to_dict("records"))
    )
    costs = [row[name] * scale for row in tried]
    drawn = [
        series("tried", tried, "points", None),
        series("front", front, "markers", 1),
        Series("margin", [min(costs), max(costs)], [margin] * 2, "dashed"),
    ]
    if result.cost and result.confirmation:
        drawn.append(
            series(
                "design, as confirmed", [{name: getattr(result.cost, name)} | result.confirmation[level]], "points", 2
            )
        )
    wide = min(costs) > 0 and max(costs) > 20 * min(costs)
    chart = Chart("Cost against distance", f"{name} ({unit})", f"distance on the {LEVELS[level]}", drawn, wide, True)
    text = (
        f"The search tried {plural(len(result.tried), 'circuit')}. Their costs are estimated from a chip at nearest "
        "levels, so the design's own cost differs a little from its row here. A circuit must pass every check, of "
        f"which this distance is one. {LOG_AXIS_NOTE}"
    )
    settings = [*circuit_settings(result.given), "samples"]
    rows = [(show_cost(name, row[name]), show_distance(row["distance"]), *map(row.get, settings)) for row in front]
    return Panel("The front", text, [chart], [Table((name, "distance", *settings), rows)])


def _as_typed(hardware: Hardware) -> dict[str, Any]:
    """The searched settings, and the others that are not at their defaults."""
    searched = {name: value for name, value in circuit_settings(hardware).items() if name != "layers"}
    settings: dict[str, Any] = (
        searched | hardware.model_dump(mode="json", exclude_defaults=True) | {"slices": hardware.slices}
    )
    settings["cost"].pop("overrides", None)
    settings["cost"] |= {name: getattr(hardware.cost, name) for name in hardware.cost.overrides}

    def with_off(table: dict[str, Any]) -> dict[str, Any]:
        return {
            key: with_off(value) if isinstance(value, dict) else "off" if value is None else value
            for key, value in table.items()
        }

    return with_off(settings)
