"""The panels with a row for each layer. The arrays of a grouped convolution share one."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from analogbnn.deployment.diagnosis import Diagnosis
from analogbnn.report.content import Panel, Table
from analogbnn.report.figures import rounded, show_distance, show_si
from analogbnn.studies.results import Study
from crossbar.engines import engine_named
from crossbar.engines.auto import TAIL_BOUND
from crossbar.usage import Usage

_MOST_UNFOLDED = 12
_Figures = TypeVar("_Figures")


def worst_of_each_layer(result: Study) -> dict[str, Diagnosis]:
    return {
        name: max(groups, key=lambda each: (len(each.at_risk or ""), each.distance))
        for name, groups in _by_layer(result.diagnosis).items()
    }


def layers_panel(result: Study) -> Panel:
    def percent(share: float | None) -> str:
        return "off" if share is None else f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"

    rows: list[tuple] = []
    for name, groups in _by_layer(result.analog.layers).items():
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
    text = f"On the {[*result.chips][-1]}. Biases, normalisation, activations and attention's products are digital."
    rows += [(name, place, *[None] * 9) for name, place in result.placement.items() if place != "analog"]
    tables = [Table(header, rows)]
    if engine_named(result.sampling.engine).chooses:
        text += (
            " Each layer has its own engine. A gaussian one is exact: that layer's noise is Gaussian, or absent. A "
            "hybrid one draws a read's dominant inputs cell by cell, and one Gaussian for the rest, which has at "
            "least the effective fan-in shown. The bound is on its distance from the exact sum, and on its 0.1% "
            "quantiles."
        )
        engines = [
            (name, use.engine, _bound(use), use.least_fan_in, use.exact_share and percent(use.exact_share))
            for name, (use, *_) in _by_layer(result.analog.layers).items()
        ]
        tables.append(Table(("layer", "engine", "bound", "least effective fan-in", "drawn cell by cell"), engines))
    return Panel("Layers", text, tables=tables, folded=True)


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
    text = (
        "Each step stayed where it helped on held-out calibration inputs, with the circuit's noise. Its gain is the "
        "distance that it took off what the steps before it left, to first order, which overstates a large one. Its "
        "cost is what it adds to a prediction."
    )
    kept = [
        (name, ", ".join(step.name for step in steps) or "none: nearest levels")
        for name, steps in result.analog.mapping.items()
    ]
    return Panel(
        "The mapping's steps",
        text,
        tables=[Table(("step", "layers", "gain", "cost"), rows), Table(("layer", "steps"), kept)],
        folded=len(kept) > _MOST_UNFOLDED,
    )


def _bound(usage: Usage) -> str:
    return f"{usage.bound:g}; {TAIL_BOUND:.0%} in the tails" if usage.bound else "no approximation"


def diagnosis_panel(result: Study) -> Panel:
    rows = [
        (
            name,
            d.fan_in,
            rounded(d.effective_fan_in, 1),
            rounded(d.skew, 2),
            rounded(d.excess_kurtosis, 2),
            show_distance(d.distance),
            f"{d.tail_shift:+.0%}",
            d.at_risk or "no",
        )
        for name, d in worst_of_each_layer(result).items()
    ]
    header = ("layer", "fan-in", "effective fan-in", "|skew|", "excess kurtosis", "distance", "tail shift", "at risk")
    text = (
        "How far each layer's own noise is from a Gaussian, computed and not sampled. A sum of many terms of equal "
        "size hides the device's shape, and the effective fan-in counts those terms. A layer is at risk in the bulk "
        "at a distance of 0.005, and in the tails if a 0.1% quantile moves by 10%. Later layers may average it out. "
        "A grouped convolution shows its worst group."
    )
    return Panel("Where shape could matter", text, tables=[Table(header, rows)], folded=True)


def _by_layer(arrays: Mapping[str, _Figures]) -> dict[str, list[_Figures]]:
    layers = defaultdict(list)
    for name, figures in arrays.items():
        layers[re.sub(r"\[\d+\]$", "", name)].append(figures)
    return layers
