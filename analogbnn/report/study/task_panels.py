"""The panels that belong to a task. A task of the zoo registers its own."""

from collections.abc import Callable
from functools import singledispatch

import numpy as np
from scipy import stats

from analogbnn.display.content import Chart, Panel, Series, Style
from analogbnn.studies.results import Study
from analogbnn.tasks.classification import BINS, Classification, probabilities, reliability
from analogbnn.tasks.language_modelling import LanguageModelling
from analogbnn.tasks.likelihoods import at_coverage, binned_reliability
from analogbnn.tasks.regression import LEVELS, Regression
from analogbnn.tasks.task import Draws, Statistics, Task

IMPORTANCE_SAMPLED = (
    "The NLL above is importance-sampled, so it is an upper bound that more samples tighten. It takes Gaussian latents "
    "on a chip too; all else takes the chip's own."
)
_ANSWERED = np.linspace(0.1, 1, 19)


@singledispatch
def task_panels(task: Task, result: Study) -> list[Panel]:
    """Of a study that has scores."""
    return []


@task_panels.register
def _classification(task: Classification, result: Study) -> list[Panel]:
    assert result.targets is not None
    curves = _curves(result, lambda statistics: reliability(statistics)[1:], "markers")
    calibration = Chart(f"{BINS} bins of equal mass", "confidence", "accuracy", curves, diagonal=True)
    hardest = np.argsort(_confidence(result))[:3]
    charts = []
    for index in hardest:
        means = {name: _mean_probabilities(side.draws, index) for name, side in result.sides.items()}
        series = [Series(name, np.arange(len(mean)), mean, "points", k) for k, (name, mean) in enumerate(means.items())]
        charts.append(Chart(f"True class {int(np.ravel(result.targets[index])[0])}", "class", "probability", series))
    return [
        _calibration_panel(result, calibration, lambda each: (~each["correct"], -each["confidence"]), "error rate"),
        Panel("Predictive probabilities", "For the test inputs that the software network is least sure of.", charts),
    ]


@task_panels.register
def _regression(task: Regression, result: Study) -> list[Panel]:
    assert result.targets is not None
    first = result.targets.reshape(len(result.targets), -1)[:, 0]
    shown = np.argsort(first)[np.unique((np.array([0.1, 0.5, 0.9]) * len(first)).astype(int))]
    calibration = coverage_chart(result, LEVELS)
    return [
        _calibration_panel(result, calibration, lambda each: (each["absolute_error"], task.uncertainty(each)), "MAE"),
        Panel(
            "Predictive densities",
            "For test inputs with a low, a middle and a high target. Observation noise is included.",
            [_densities(result, index, first[index], task.unit) for index in shown],
        ),
    ]


@task_panels.register
def _language_modelling(task: LanguageModelling, result: Study) -> list[Panel]:
    curves = _curves(result, lambda statistics: reliability(statistics)[1:], "markers")
    chart = Chart(f"{BINS} bins of equal mass", "probability of the likeliest token", "accuracy", curves, diagonal=True)
    return [Panel("Calibration", "A calibrated network lies on the diagonal.", [chart])]


def coverage_chart(result: Study, levels: np.ndarray) -> Chart:
    curves = _curves(result, lambda statistics: (levels, statistics["coverage"].mean(0)))
    return Chart("Central intervals", "stated probability", "share of targets inside", curves, diagonal=True)


def binned_chart(result: Study, stated: str, seen: str) -> Chart:
    curves = _curves(result, lambda statistics: binned_reliability(statistics["binned"]), "markers")
    return Chart("Bins of equal width", stated, seen, curves, diagonal=True)


def _curves(result: Study, curve: Callable[[Statistics], tuple], style: Style = "line") -> list[Series]:
    curves = {name: curve(side.statistics) for name, side in result.sides.items()}
    return [Series(name, x, y, style, colour) for colour, (name, (x, y)) in enumerate(curves.items())]


def _mean_probabilities(draws: Draws, index: int) -> np.ndarray:
    """Of an input's first token."""
    return probabilities({name: values[[index]] for name, values in draws.items()}).mean(1)[0, 0]


def _confidence(result: Study) -> list[float]:
    draws = result.software.draws
    return [_mean_probabilities(draws, index).max() for index in range(len(draws["outputs"]))]


def _calibration_panel(result: Study, calibration: Chart, errors: Callable[[Statistics], tuple], measure: str) -> Panel:
    """`errors` gives each example's error and its uncertainty."""

    def curve(statistics: Statistics) -> tuple:
        error, uncertainty = errors(statistics)
        return _ANSWERED, [at_coverage(error, uncertainty, share) for share in _ANSWERED]

    text = "A calibrated network lies on the diagonal. One that knows when it errs gains by withholding answers."
    selective = Chart("Selective prediction", "share answered, surest first", measure, _curves(result, curve))
    return Panel("Calibration", text, [calibration, selective])


def _densities(result: Study, index: int, target: float, unit: str) -> Chart:
    parts = {
        name: (side.draws["mean"][index, :, 0], side.draws["noise"][index, :, 0]) for name, side in result.sides.items()
    }
    reach = np.concatenate([mean + sign * 3.5 * noise for mean, noise in parts.values() for sign in (-1, 1)])
    grid = np.linspace(np.quantile(reach, 0.02), np.quantile(reach, 0.98), 200)
    series = [
        Series(name, grid, stats.norm.pdf(grid[:, None], mean, noise).mean(1), colour=k)
        for k, (name, (mean, noise)) in enumerate(parts.items())
    ]
    series.append(Series("true value", [target, target], [0, np.asarray(series[0].y).max()], "dashed"))
    return Chart(f"True value {target:.3g}", unit, "density", series)
