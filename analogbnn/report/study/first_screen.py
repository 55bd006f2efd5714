"""What a study's report shows first: the three verdicts, one picture, and the main cause."""

import numpy as np

from analogbnn.analyses.error_budget import ERROR_BUDGET
from analogbnn.analyses.levels_needed import LEVELS_NEEDED
from analogbnn.analyses.measured_tiles import MEASURED_TILES, OFF_TARGET
from analogbnn.analyses.shifted_inputs import DETECTION, SHIFTED
from analogbnn.analyses.spending import SPENDING
from analogbnn.comparing.verdicts import NO_VERDICT, Distance
from analogbnn.display.content import TONES, Chart, Highlight, Series, Tone
from analogbnn.display.cost_panel import beside_the_digital_chip
from analogbnn.display.figures import plural, show_distance
from analogbnn.display.labels import about_other_levels, main_score, non_ideality, score_name, show_change, show_score
from analogbnn.report.study.advice import advice, is_poorly_calibrated
from analogbnn.studies.results import MOSTLY, Study

MASKS_BELOW = -9e8
_HEADLINES = {
    "equivalent": "Equivalent: the {} gives the software network's {}.",
    "different": "Different: the {} does not give the software network's {}.",
    "inconclusive": "Inconclusive: it is not clear whether the {} gives the software network's {}.",
}
_LEVELS = {"outputs": "output distribution", "predictive": "predictive distribution", "decisions": "decisions"}
_INPUTS_SHOWN, _MOST_POINTS = 12, 1500


def tone(result: Study) -> Tone:
    """Good only if nothing on the first screen stands against it."""
    _, leading = result.leading
    if "different" in (*result.score_verdicts.values(), *([] if _is_by_scores(result) else [leading.verdict])):
        return "bad"
    verdicts = (*result.score_verdicts.values(), *(each.verdict for each in result.analog.comparison.levels.values()))
    return "good" if all(each == "equivalent" for each in verdicts) and not result.losses else "open"


def _is_by_scores(result: Study) -> bool:
    return bool(result.tolerance) and not result.asked


def headline(result: Study) -> str:
    comparison = result.analog.comparison
    if comparison.outputs.failed == NO_VERDICT:
        return "No verdict: the software network does not pass against itself."
    share = result.analog.cost.analog_share
    on_arrays = [f"{share:.0%} of the multiply-adds ran on arrays."] * (share >= MOSTLY)
    level, distance = result.leading
    chip = [*result.chips][-1]
    sentences = [_about_a_score(result, name, verdict) for name, verdict in result.score_verdicts.items()]
    others = {name: each.verdict for name, each in comparison.levels.items()}
    if not _is_by_scores(result):
        sentences.insert(0, _HEADLINES[distance.verdict].format(chip, _LEVELS[level]))
        others = {name: each for name, each in others.items() if each != distance.verdict}
    verdict = " ".join([*sentences, *about_other_levels(others)])
    if result.record(LEVELS_NEEDED):
        verdict = verdict.replace("Equivalent:", "Equivalent only with enough levels:")
    if "read noise" in result.not_measured:
        verdict = verdict.replace("Equivalent:", "Equivalent only if its read noise is small:")
    return " ".join([verdict, *on_arrays, *result.losses])


def _about_a_score(result: Study, name: str, verdict: str) -> str:
    within = {"equivalent": "within", "different": "beyond", "inconclusive": "not clearly within"}[verdict]
    change = show_change(name, result.analog.changes[name])
    allowed = show_score(name, result.tolerance[name]).replace("%", " points")
    score = score_name(name, result.task)
    return f"{verdict.capitalize()}: the {score} changes by {change}, which is {within} the tolerance of {allowed}."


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
    if distance.verdict == "different" and distance.failed != distance.checks[0].name:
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


def lead(result: Study) -> list[str]:
    of_its_cost = [beside_the_digital_chip(result.analog.cost)] if result.has_hardware else []
    return [
        *_about_its_silicon(result),
        *_what_matters_most(result),
        *result.gathered(lambda analysis: analysis.lead),
        *of_its_cost,
        *_about_the_spending(result),
    ]


def _about_its_silicon(result: Study) -> list[str]:
    if not result.is_real:
        return []
    age = result.analog.hardware.age
    later = f", after {age:g} s of the card's drift" if age else ""
    if result.record(MEASURED_TILES):
        return [f"The conductances are this chip's own{later}. Its read noise and its converters are simulated."]
    return ["The connected tiles are real. What this page says of simulated cells and noise holds only for the others."]


def _about_the_spending(result: Study) -> list[str]:
    if not (spending := result.record(SPENDING)):
        return []
    tiles = result.analog.cost.tiles
    return [
        f"The mapping spends {spending.energy_factor:.2g} times as much energy in the arrays as rounding to the "
        f"nearest levels would, on {plural(tiles, 'tile')} against {tiles - spending.extra_tiles:,}."
    ]


def _what_matters_most(result: Study) -> list[str]:
    """The main cause and its cures, or what stands against a verdict, or what the uncertainty is good for."""
    _, leading = result.leading
    if result.analog.comparison.loses_samples:
        cure = "a longer read_interval in `hardware`, or a device with faster noise"
        return [f"{main_cause(result)} What to try: {cure}."]
    unclear = [leading.reason or ""] if leading.verdict == "inconclusive" else []
    verdicts = (*result.score_verdicts.values(), *(each.verdict for each in result.analog.comparison.levels.values()))
    if "different" in verdicts:
        return [*unclear, f"{main_cause(result)} {advice(result)}".strip()]
    if unclear:
        return unclear
    shifted = result.record(SHIFTED)
    if shifted and (found := (result.record(DETECTION) or {}).get("shifted")):
        return [
            f"On {shifted.description}, the chip's epistemic uncertainty detects the shift with an AUROC of "
            f"{[*shifted.auroc.values()][-1]:.2f}. Software has {found.uncertainty:.2f}, and the plain softmax "
            f"{found.softmax:.2f}."
        ]
    return []


def main_cause(result: Study) -> str:
    if result.analog.comparison.loses_samples:
        return "Main cause: the noise hardly changes between reads, so one prediction sees too few different networks."
    if not (budget := result.record(ERROR_BUDGET)):
        distance = show_distance(result.analog.comparison.outputs.distance)
        return f"Main cause: the shape of the noise, which alone gives a distance of {distance}."
    cause, part = next(iter(budget.causes.items()), ("", 0.0))
    if is_poorly_calibrated(result):
        return "Main cause: the converters clip, since these inputs go further than the calibration inputs did."
    if part <= budget.unexplained and result.is_real:
        return (
            "Most of this distance is unexplained: the real tiles do something that the card and the files do not show."
        )
    if part <= budget.unexplained:
        return "The error budget explains little of this distance; `budget=True` simulates each non-ideality."
    layer = max(budget.layers, key=lambda label: budget.layers[label].get(cause, 0.0), default=None)
    is_local = len(budget.layers) > 1 and layer and budget.layers[layer].get(cause, 0.0) > part / 2
    share = part / (sum(budget.causes.values()) + budget.unexplained)
    where = f", most of it in {layer}" if is_local else ""
    measured = result.record(MEASURED_TILES)
    if cause == OFF_TARGET and measured and (worst := measured.tiles[0]).share > MOSTLY:
        where = f", most of it in tile {worst.name}"
    return f"Main cause: {non_ideality(cause)}, with {share:.0%} of the distance{where}."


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
