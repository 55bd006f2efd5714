"""The panels with a row for each layer. The arrays of a grouped convolution share one."""

from collections import defaultdict

import numpy as np

from analogbnn.display.content import Panel, Table
from analogbnn.display.figures import show_distance, show_si
from analogbnn.display.labels import by_layer
from analogbnn.display.prose import Prose
from analogbnn.studies.results import Study
from crossbar.engines import engine_named
from crossbar.engines.auto import TAIL_BOUND
from crossbar.usage import Usage

_TEMPLATE = Prose.beside(__file__)


def layers_panel(result: Study) -> Panel:
    def percent(share: float | None) -> str:
        return "off" if share is None else f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"

    rows: list[tuple] = []
    for name, groups in by_layer(result.analog.layers).items():
        usage = groups[0]
        weights = groups[0].rows * groups[0].columns
        shares = [
            (each.stds_below_floor / weights, each.stds_above_ceiling / weights, each.dac_clipped, each.adc_clipped)
            for each in groups
        ]
        means = (None if None in share else float(np.mean(share)) for share in zip(*shares, strict=True))
        label = f"{name} (each of {len(groups)} groups)" if len(groups) > 1 else name
        layout = f"{usage.rows} x {usage.columns}", usage.reads
        rows.append((label, usage.inputs, usage.outputs, *layout, usage.tiles, *map(percent, means)))
    header = (
        "layer",
        "inputs",
        "outputs",
        "cells",
        "reads",
        "tiles",
        "stds below floor",
        "stds above ceiling",
        "DAC clips",
        "ADC clips",
    )
    rows += [(name, place, *[None] * 9) for name, place in result.placement.items() if place != "analog"]
    tables = [Table(header, rows)]
    has_several_engines = engine_named(result.sampling.engine).chooses
    if has_several_engines:
        engines = [
            (name, use.engine, _bound(use), use.least_fan_in, use.exact_share and percent(use.exact_share))
            for name, (use, *_) in by_layer(result.analog.layers).items()
        ]
        tables.append(Table(("layer", "engine", "bound", "least effective fan-in", "drawn cell by cell"), engines))
    return Panel("Layers", _TEMPLATE.text("layers", result, has_several_engines), tables=tables)


def mapping_panel(result: Study) -> Panel | None:
    if not any(result.analog.mapping.values()):
        return None
    by_step = defaultdict(list)
    for step in (step for steps in result.analog.mapping.values() for step in steps):
        by_step[step.name].append(step)
    rows = []
    for name, taken in by_step.items():
        gains = [step.gain for step in taken if step.gain is not None]
        energy = result.prediction_samples * sum(step.energy for step in taken)
        rows.append(
            (
                name,
                len(taken),
                show_distance(sum(gains)) if gains else None,
                f"{'-' * (energy < 0)}{show_si(abs(energy), 'J')}",
            )
        )
    text = _TEMPLATE.text("mapping")
    kept = [
        (name, ", ".join(step.name for step in steps) or "none: nearest levels")
        for name, steps in result.analog.mapping.items()
    ]
    return Panel(
        "The mapping's steps",
        text,
        tables=[Table(("step", "layers", "gain", "cost"), rows), Table(("layer", "steps"), kept)],
    )


def _bound(usage: Usage) -> str:
    return f"{usage.bound:g}; {TAIL_BOUND:.0%} in the tails" if usage.bound else "no approximation"
