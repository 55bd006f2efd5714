"""The panels on the network itself: its size and rank, held weights, and shifted inputs."""

import numpy as np

from analogbnn.deployment.cost import Cost
from analogbnn.report.content import Chart, Panel, Picture, Series, Table
from analogbnn.report.cost_panel import ENERGY_NOTE, show_cost
from analogbnn.report.figures import show_distance
from analogbnn.report.labels import LEVELS, score_name, show_score
from analogbnn.report.spectra import kept_shares, spectrum_chart
from analogbnn.report.study.hardware_panels import with_interval
from analogbnn.report.study.layer_panels import worst_of_each_layer
from analogbnn.studies.held_comparison import HeldComparison
from analogbnn.studies.results import Study
from analogbnn.studies.shifted_inputs import OutOfDistribution
from analogbnn.studies.size import RISK_EXAMPLES, Size

_COUNTS = {
    "cells": "cells",
    "tiles": "tiles",
    "dac_conversions": "DAC conversions",
    "adc_conversions": "ADC conversions",
}


def rank_finding(size: Size, cost: Cost) -> str:
    assert size.full_cost and size.full_parameters
    parts = {
        "parameters": size.parameters / size.full_parameters,
        "cells": cost.cells / size.full_cost.cells,
        "ADC conversions": cost.adc_conversions / size.full_cost.adc_conversions,
        "energy": cost.energy / size.full_cost.energy if cost.energy and size.full_cost.energy else None,
    }
    shares = ", ".join(f"{share:.0%} of the {name}" for name, share in parts.items() if share)
    return f"Against the same layers at full rank, the factors take {shares}."


def held_finding(held: HeldComparison) -> str:
    distance = held.comparisons["software"].outputs
    return (
        "Arrays draw afresh for every patch, token and step, and so does the software network above. Most Bayesian "
        f"software holds one draw for each input. Between those two ways, in software, the verdict is "
        f"{distance.verdict}: {with_interval(distance)}."
    )


def held_panel(result: Study, held: HeldComparison) -> Panel:
    distances = [
        (name, LEVELS[level], distance.verdict, with_interval(distance))
        for name, comparison in held.comparisons.items()
        for level, distance in comparison.levels.items()
    ]
    scores = [
        (score_name(key, result.task), show_score(key, result.software.scores[key]), show_score(key, value))
        for key, value in held.scores.items()
    ]
    text = (
        "Most Bayesian software draws the weights once for a whole image or sequence. Errors then add up across its "
        "patches or steps, where fresh draws average out. These are the distances from the same network run that way."
    )
    tables = [
        Table(("noise at every read", "level", "verdict", "distance (95% interval)"), distances),
        Table(("score in software", "a draw for each read", "a draw for each input"), scores),
    ]
    return Panel("One draw for each input", text, tables=[table for table in tables if table.rows], folded=True)


def generation_panels(result: Study) -> list[Panel]:
    pictures, figures = result.pictures, result.generation
    panels = [
        Panel(title, charts=[Picture(name, each[title]) for name, each in pictures.items()])
        for title in pictures["software"]
    ]
    rows = [
        (score_name(key), *(show_score(key, each[key]) for each in figures.values())) for key in figures["software"]
    ]
    if written := result.continuations:
        texts = [
            (prompt, ours, theirs)
            for (prompt, ours), (_, theirs) in zip(written["software"], [*written.values()][-1], strict=True)
        ]
        text = (
            "Each takes the likeliest token, from one sample. After their first difference the two see other prompts."
        )
        panels.append(Panel("Continuations", text, tables=[Table(("prompt", "software", [*written][-1]), texts)]))
    return panels + ([Panel("Generated", tables=[Table(("", *figures), rows)])] if rows else [])


def shift_panel(result: Study, shifted: OutOfDistribution) -> Panel:
    assert result.task
    text = (
        f"The shifted set is {shifted.description}. The AUROC is the chance that "
        f"{result.task.uncertainty_measure} is higher for a shifted input than for a test input; 0.5 is guessing."
    )
    if shifted.uncertainty_kept is not None:
        text += f" On these inputs the chip has {shifted.uncertainty_kept:.0%} of the software's epistemic uncertainty."
    if shifted.auroc["software"] < 0.6:
        text += " Even in software, this network can hardly tell the shifted inputs from the others."
    rows = [(name, f"{value:.2f}") for name, value in shifted.auroc.items()]
    if found := result.detection.get("shifted"):
        rows.append(("the mean weights' largest probability", f"{found.softmax:.2f}"))
    charts = []
    for name in ("software", [*result.chips][-1]):
        sets = {"test": result.task.uncertainty(result.sides[name].statistics), "shifted": shifted.uncertainty[name]}
        edges = np.histogram_bin_edges(np.concatenate([*sets.values()], axis=None), 20)
        series = [
            Series(label, (edges[1:] + edges[:-1]) / 2, np.histogram(each, edges)[0] / each.size, "steps", colour)
            for colour, (label, each) in enumerate(sets.items(), start=1)
        ]
        charts.append(Chart(name, result.task.uncertainty_measure or "uncertainty", "share of the inputs", series))
    return Panel("Out of distribution", text, charts, [Table(("", "AUROC"), rows)])


def size_panel(result: Study, size: Size) -> Panel:
    cost = result.analog.cost
    text = f"The network has {size.parameters:,} parameters."
    if (bound := size.bound) and result.task:
        text += (
            f" The PAC-Bayes bound on the risk of one weight draw is {bound.bound:.3g}"
            f"{', which is vacuous' if bound.vacuous else ''}. The risk is {result.task.bounded_measure}, and is "
            f"{bound.empirical_risk:.3g} on {min(RISK_EXAMPLES, bound.examples):,} of the {bound.examples:,} training "
            f"examples. The KL is {bound.kl:,.0f} nats. The bound takes the examples to be independent, and leaves "
            "out the biases."
        )
    if not (full := size.full_cost) or not size.full_parameters:
        return Panel("Size", text, folded=True)
    figures = {"parameters": (size.parameters, size.full_parameters)}
    figures |= {label: (getattr(cost, name), getattr(full, name)) for name, label in _COUNTS.items()}
    saved: list[tuple] = [(label, ours, theirs, _saved(ours, theirs)) for label, (ours, theirs) in figures.items()]
    for label in ("energy", "latency", "area"):
        ours, theirs = getattr(cost, label), getattr(full, label)
        saved.append((label, show_cost(label, ours), show_cost(label, theirs), _saved(ours, theirs)))
    diagnosis = worst_of_each_layer(result)
    layers = [
        (
            name,
            each.rank,
            each.parameters,
            each.full_parameters,
            f"{kept_shares(each.energies)[each.rank - 1]:.0%}" if each.energies else "fresh start",
            *((d.effective_fan_in, show_distance(d.distance), d.at_risk or "no") if d else [None] * 3),
        )
        for name, each in size.factors.items()
        for d in [diagnosis.get(f"{name}.A")]
    ]
    header = (
        "layer",
        "rank",
        "parameters",
        "at full rank",
        "energy kept",
        "effective fan-in of A",
        "distance",
        "at risk",
    )
    text += (
        " Each factorised layer is two arrays, B and then A, with an ADC and a DAC between them. A sums only as many "
        "terms as the rank, so the device's shape shows there first. A negative saving is a cost. "
        f"{ENERGY_NOTE}"
    )
    spectra = {name: each.energies for name, each in size.factors.items() if each.energies}
    charts = [spectrum_chart(spectra, {name: each.rank for name, each in size.factors.items()})] if spectra else []
    tables = [Table(("for one prediction", "low rank", "full rank", "saved"), saved), Table(header, layers)]
    return Panel("Size and rank", text, charts, tables)


def _saved(ours: float | None, theirs: float | None) -> str | None:
    return f"{1 - ours / theirs:.0%}" if ours is not None and theirs else None
