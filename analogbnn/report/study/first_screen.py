"""What a study's report shows first: the three verdicts, one picture, and the main cause."""

import numpy as np

from analogbnn.analyses.error_budget import ERROR_BUDGET
from analogbnn.analyses.lifetime import LIFETIME, show_age
from analogbnn.analyses.measured_tiles import MEASURED_TILES, OFF_TARGET
from analogbnn.comparing.verdicts import NO_VERDICT, Distance
from analogbnn.display.content import TONES, Chart, Highlight, Series, Tone
from analogbnn.display.cost_panel import beside_the_digital_chip
from analogbnn.display.figures import plural, show_distance
from analogbnn.display.labels import about_other_levels, main_score, non_ideality, score_name, show_change, show_score
from analogbnn.display.prose import Prose
from analogbnn.report.card_gaps import first_warnings
from analogbnn.report.study.advice import is_poorly_calibrated, things_to_try
from analogbnn.studies.results import MOSTLY, Study

MASKS_BELOW = -9e8
_INPUTS_SHOWN, _MOST_POINTS = 12, 1500


def headline(result: Study) -> str:
    return _TEMPLATE.text("headline", result)


def warnings(result: Study) -> list[str]:
    """What the reader must know before using the verdict."""
    cautions = [*result.provenance.cautions, *result.cautions, *result.paragraphs("warnings")]
    cautions += _TEMPLATE.paragraphs("warnings", result)
    return first_warnings(result.spec, cautions, result.has_hardware, has_ages=bool(result.record(LIFETIME)))


def lead(result: Study) -> list[str]:
    cost = [beside_the_digital_chip(result.analog.cost)] if result.has_hardware else []
    spending = _TEMPLATE.paragraphs("spending", result)
    return [*_TEMPLATE.paragraphs("lead", result), *result.paragraphs("lead"), *cost, *spending]


def main_cause(result: Study) -> str:
    return _TEMPLATE.text("main_cause", result)


def tone(result: Study) -> Tone:
    """Good only if nothing on the first screen stands against it."""
    asked = [*result.score_verdicts.values(), *([] if result.is_judged_by_scores else [result.leading[1].verdict])]
    if "different" in asked:
        return "bad"
    return "good" if {*result.verdicts} == {"equivalent"} and not result.losses else "open"


def other_verdicts(result: Study) -> dict[str, str]:
    """Of the levels, where the headline has not given the like already."""
    said = None if result.is_judged_by_scores else result.leading[1].verdict
    return {name: level.verdict for name, level in result.analog.comparison.levels.items() if level.verdict != said}


def main_place(result: Study) -> str | None:
    """The tile or the layer that has most of the main cause."""
    budget, measured = result.record(ERROR_BUDGET), result.record(MEASURED_TILES)
    assert budget
    cause, part = next(iter(budget.causes.items()))
    if cause == OFF_TARGET and measured and measured.tiles[0].share > MOSTLY:
        return f"tile {measured.tiles[0].name}"
    local = (label for label, losses in budget.layers.items() if losses.get(cause, 0.0) > MOSTLY * part)
    return next(local, None) if len(budget.layers) > 1 else None


def verdicts(result: Study) -> list[Highlight]:
    """From the least sensitive level to the most."""
    comparison, found = result.analog.comparison, []
    kept = comparison.uncertainty_kept
    if decisions := comparison.decisions:
        figure = _main_score(result) or _against_margin(decisions)
        found.append(_verdict("Decisions", decisions, f"{figure}; from {plural(result.prediction_samples, 'sample')}"))
    if predictive := comparison.predictive:
        score = None if comparison.decisions else _main_score(result)
        note = "; ".join(filter(None, [_against_margin(predictive), score]))
        found.append(_verdict("Predictive distribution", predictive, note))
    if kept is None:
        return [*found, _verdict("Outputs", comparison.outputs, _against_margin(comparison.outputs))]
    share = f"keeps {kept:.0%} of it" if kept < 1.1 else f"has {kept:.2g} times as much of it"
    return [
        *found,
        _verdict("Weights' uncertainty", comparison.outputs, f"{_against_margin(comparison.outputs)}; {share}"),
    ]


def _verdict(label: str, distance: Distance, note: str) -> Highlight:
    if distance.verdict == "different" and not distance.fails_on_its_figure:
        note += f"; fails on {distance.failed}"
    return Highlight(label, distance.verdict, note, TONES[distance.verdict])


def _against_margin(distance: Distance) -> str:
    as_its_interval_allows = show_distance(distance.distance, distance.low, distance.high).split()[0]
    return f"distance {as_its_interval_allows}, margin {distance.margin:g}"


def _main_score(result: Study) -> str | None:
    if not (key := main_score(result.software.scores)):
        return None
    ours, theirs = (show_score(key, side.scores[key]) for side in (result.analog, result.software))
    return f"{score_name(key, result.task)} {ours}, in software {theirs}"


def picture(result: Study) -> Chart:
    """A few inputs' Monte Carlo samples of the output that differs most. Without a spread, every output's mean."""
    software, chip = (side.draws["outputs"] for side in (result.software, result.analog))
    comparison = result.analog.comparison
    output = min(comparison.outputs.worst_coordinate, software.shape[2] - 1)
    ours, theirs = chip[..., output].astype(float), software[..., output].astype(float)
    shown = np.flatnonzero((theirs.min(1) > MASKS_BELOW) & (theirs.std(1) > 0))[:_INPUTS_SHOWN]
    if comparison.uncertainty_kept is None or not len(shown):
        x, y = (each[:_MOST_POINTS].mean(1).ravel() for each in (software, chip))
        points = np.flatnonzero(np.minimum(x, y) > MASKS_BELOW)
        points = points[:: len(points) // _MOST_POINTS + 1]
        return Chart(
            "Each output's mean", "software", "chip", [Series("", x[points], y[points], "points", 1)], diagonal=True
        )
    centre, unit = theirs[shown].mean(1, keepdims=True), theirs[shown].std(1, keepdims=True)
    series = []
    for colour, (name, samples) in enumerate((("software", theirs), ("chip", ours))):
        low, middle, high = np.quantile((samples[shown] - centre) / unit, [0.05, 0.5, 0.95], axis=1)
        series.append(Series(name, np.arange(len(shown)) + 0.87 + 0.26 * colour, middle, "points", colour, (low, high)))
    title = f"Output {output}: the median and 90% of the samples"
    return Chart(title, "test input", "in the software network's stds", series, legend_below=True)


_TEMPLATE = Prose.beside(
    __file__,
    about_other_levels,
    is_poorly_calibrated,
    main_place,
    non_ideality,
    other_verdicts,
    score_name,
    show_age,
    show_change,
    show_score,
    things_to_try,
    MOSTLY=MOSTLY,
    NO_VERDICT=NO_VERDICT,
)
