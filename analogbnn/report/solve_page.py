"""The report of `solve`: the specification sheet, and the cheapest design."""

import hashlib
from pathlib import Path

from analogbnn.display.content import (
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
from analogbnn.display.cost_panel import ENERGY_NOTE, cost_panel, show_area, show_cost
from analogbnn.display.figures import plural, show_distance, show_si
from analogbnn.display.labels import LEVELS, about_other_levels, non_ideality, score_name, show_score
from analogbnn.report.destination import DESIGNS, FRONT
from analogbnn.report.device_panel import origin_caution
from analogbnn.report.result_folder import hardware_file
from analogbnn.report.sheet_table import about_the_change, about_the_device, about_the_sheet, sheet_table
from analogbnn.report.study.card_gaps import OPTIMISTIC, assumptions, what_the_spec_lacks
from analogbnn.stats.checks import SURE_SHARE
from analogbnn.stats.energy_distance import MARGIN
from analogbnn.studies.solving.solution import Solution, circuit_settings
from crossbar.base_hardware import in_words
from crossbar.programming.spec import extrapolations, specify
from crossbar.programming.time_scales import read_spacing

_AXES = {"energy": ("nJ", 1e9), "area": ("mm²", 1e6), "latency": ("µs", 1e6)}
_SLOW = 1e-5  # seconds between reads: about 100 times what the circuit needs


def report(result: Solution) -> Report:
    about = f"From analogbnn solve, for {result.name} on {result.device.name}:"
    designs = {
        "hardware.toml": (result.hardware, f"the least {result.goal.minimise}."),
        "nearest.toml": (result.nearest, "the nearest design, which does not pass."),
    }
    designs |= {
        name: (hardware, "a point of the front, which was not simulated.")
        for name, hardware in zip(FRONT, result.front.hardware, strict=False)
    }
    files = {
        name: hardware_file(in_words(hardware.model_dump(mode="json")), f"{about} {what}")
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
    headline, tone = _headline(result)
    others = [level for level in LEVELS if level != result.goal.level and result.confirmation.get(level)]
    different = {level: "different" for level in others if result.confirmation[level]["verdict"] == "different"}
    if result.hardware and different:
        headline, tone = " ".join([headline, *about_other_levels(different)]), "open"
    warnings = [*what_the_spec_lacks(spec), *result.warnings, *(f"{message}." for message in extrapolations(spec))]
    cautions = [*origin_caution(result.device), *([] if result.given.output_noise else [OPTIMISTIC])]
    if not result.goal.chip_yield:
        cautions.append("The design is confirmed on one chip, and chips differ. `chip_yield` asks for a share of them.")
    panels = [
        Panel("Reading the sheet", about_the_sheet(result)),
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
        table=sheet_table(result, units=True),
        warnings=[*warnings, *assumptions(spec)],
        lead=[about_the_device(result), *_about_the_design(result), *_about_the_samplers(result)],
        next_step=_next_step(result),
        panels=[panel for panel in panels if isinstance(panel, Panel)],
    )


def _about_the_samplers(result: Solution) -> list[str]:
    """The way to sample that was not taken."""
    design = result.hardware or result.nearest
    if len(result.samplers) < 2 or design is None:
        return []
    (other,) = (each for each in result.samplers if bool(each["copies"]) != bool(design.copies))
    way = f"{other['copies']} programmed copies" if other["copies"] else "the device's read noise"
    figures = " and ".join(show_cost(name, other[name]) for name in ("energy", "area"))
    outcome = f"take {figures}" if other["load"] <= 1 else f"use {other['load']:.2g} times the margin at best"
    sheet = " The sheet is for that way." if design.copies and not (result.given.copies or result.for_design) else ""
    return [f"By the tile model, sampling with {way} would {outcome}.{sheet}"]


def _next_step(result: Solution) -> NextStep | None:
    if result.hardware:
        return NextStep("study the design in full.", "study", {"hardware": Path("hardware.toml")})
    lesser = {"outputs": "predictive", "predictive": "decisions"}.get(result.goal.level)
    return NextStep(f"ask only for the {LEVELS[lesser]}.", "solve", {"level": lesser}) if lesser else None


def _headline(result: Solution) -> tuple[str, Tone]:
    level = LEVELS[result.goal.level]
    if not result.cost:
        obstacles = [non_ideality(name) for name, load in result.causes.items() if load > SURE_SHARE]
        largest = " and ".join(non_ideality(name) for name in [*result.causes][:2])
        cause = (
            f"In the way: {', '.join(obstacles)}." if obstacles else f"No one cause is enough; the largest: {largest}."
        )
        return f"No circuit keeps the network's {level} on this device. {cause}", "bad"
    price = show_cost(result.goal.minimise, getattr(result.cost, result.goal.minimise))
    price += "" if result.goal.minimise == "area" else " a prediction"
    copies = result.hardware and result.hardware.copies
    how = f" in {copies} programmed copies" if copies else ""
    if result.confirmation["verdict"] == "equivalent":
        works = f"This device can keep the network's {level}{how}, with a chip of {price}."
        is_slow = read_spacing(result.device, result.given) >= max(result.cost.read_period, _SLOW)
        if result.cost.samples > 1 and is_slow and result.cost.latency >= _SLOW:
            return (
                f"{works} But its reads are far apart: a prediction takes {show_si(result.cost.latency, 's')}.",
                "open",
            )
        return works, "good"
    return f"A chip of {price} seems to keep the network's {level}{how}, but its confirmation is inconclusive.", "open"


def _about_the_design(result: Solution) -> list[str]:
    hardware, cost = result.hardware, result.cost
    if not (hardware and cost) and result.causes.get("correlated reads", 0) > 1:
        samples = result.confirmation["cost"]["samples"]
        worth = result.confirmation["effective_samples"]
        return [f"A prediction's {samples} samples are worth {worth:.1f} independent ones. Try a longer read_interval."]
    if not (hardware and cost):
        nearest = result.confirmation
        return [
            f"The nearest design, in nearest.toml, takes {show_si(nearest['cost']['energy'], 'J')} and "
            f"{nearest['load']:,.0%} of the margin.",
            about_the_change(result) or "Short of a better device, try `write_verify` or `train_for_device`.",
        ]

    def span(name: str) -> str:
        values = {getattr(each, name) or 1 for each in hardware.variants}
        return f"{min(values):.3g} to {max(values):.3g}" if len(values) > 1 else f"{min(values):.3g}"

    counts = {
        "slices": "slices",
        "row_copies": "copies of a row",
        "column_copies": "copies of a column",
        "reads": "reads",
    }
    repeated = [
        f"{span(name)} {what}"
        for name, what in counts.items()
        if all(getattr(each, name) != "auto" for each in hardware.variants) and span(name) != "1"
    ]
    parts = [f"DACs of {span('dac_bits')} bits", f"ADCs of {span('adc_bits')} bits", *repeated]
    return [
        f"The design of least {result.goal.minimise}, in hardware.toml: {hardware.rows} x {hardware.columns} tiles, "
        f"{', '.join(parts)}{', by layer' * bool(hardware.layers)}. "
        f"A prediction of {plural(cost.samples, 'sample')} takes "
        f"{show_si(cost.energy, 'J')} (digital: {show_si(cost.digital_energy, 'J')}) and "
        f"{show_si(cost.latency, 's')}, on {show_area(cost.area)}. {ENERGY_NOTE}"
    ]


def _design_panel(result: Solution) -> Panel:
    found = result.confirmation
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
        f"{'The design' if result.hardware else 'The nearest design'} was studied on "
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
    if hardware := result.hardware or result.nearest:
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
        f"Each non-ideality's part, on {'the design' if result.hardware else 'the nearest design'}. Together they may "
        f"take {SURE_SHARE:.0%} of the margin. A share goes about as the square of an error."
    )
    rows = [(non_ideality(name), f"{load:,.0%}") for name, load in result.causes.items()]
    return Panel("What takes the margin", text, tables=[Table(("", "share of the margin"), rows)])


def _front_panel(result: Solution) -> Panel:
    name, level, front = result.goal.minimise, result.goal.level, result.tried
    unit, scale = _AXES[name]
    costs = [row[name] * scale for row in front]
    simulated = result.confirmation["cost"][name] * scale
    ends = [min(*costs, simulated), max(*costs, simulated)]
    distances = [on_log_axis(row["distance"], MARGIN) for row in front]
    allowed = front[0]["distance"] * SURE_SHARE / front[0]["load"] if front[0]["load"] else MARGIN
    drawn = [
        Series("by the tile model", costs, distances, "markers", 1),
        Series(f"allowed for the {LEVELS[level]}", ends, [allowed] * 2, "dashed"),
        Series(
            "simulated", [simulated], [on_log_axis(result.confirmation["outputs"]["distance"], MARGIN)], "points", 2
        ),
    ]
    is_wide = ends[0] > 0 and ends[1] > 20 * ends[0]
    chart = Chart("Cost against distance", f"{name} ({unit})", "distance on the outputs", drawn, is_wide, True)
    text = (
        "Each point is a hardware file. Its figures are the tile model's, which overstates a large distance, and only "
        f"the design was simulated. The settings are those of most layers. {LOG_AXIS_NOTE}"
    )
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
