"""The report of training on the chip."""

import numpy as np

from analogbnn.display.content import Chart, Page, Panel, Report, Series, Table
from analogbnn.display.figures import show_si
from analogbnn.display.labels import score_name, show_score
from analogbnn.display.prose import Prose
from analogbnn.report.device_panel import device_panel, origin_caution
from analogbnn.stats.tally import spread
from analogbnn.studies.learning import Learning, mean_of
from analogbnn.training.on_chip.runs import FLOAT, Run

_TEMPLATE = Prose.beside(__file__, mean_of, score_name, show_score, FLOAT=FLOAT)
_NEAR = 0.02  # of the floating-point score


def report(result: Learning) -> Report:
    name, best = score_name(result.score), result.best
    ours, theirs = (mean_of(result.runs[each], "score") for each in (best, FLOAT))
    rows = [
        (algorithm, _score(result, runs), _loss(runs), f"{result.rates[algorithm]:.2g}", *_costs(runs))
        for algorithm, runs in result.runs.items()
    ]
    table = Table(("algorithm", f"{name} (95% interval)", "loss", "rate", "pulses a weight", "energy"), rows)
    text = _TEMPLATE.text("algorithms", result)
    lacking = {
        "read noise": result.device.read_noise,
        "spread between cells": result.device.pulses and result.device.pulses.spread is not None,
    }
    missing = [what for what, known in lacking.items() if not known]
    page = Page(
        title=f"{result.name}, trained on {result.device.name}",
        headline=_TEMPLATE.text("headline", result),
        tone="good" if result.sign * (theirs - ours) <= _NEAR * abs(theirs) and not missing else "open",
        table=table,
        warnings=_TEMPLATE.paragraphs("warnings", missing),
        lead=_TEMPLATE.paragraphs("lead", result, _limiting_flaw(result)),
        picture=_curves(result),
        panels=[
            Panel("The algorithms", text, points=origin_caution(result.device)),
            *([_limits(result)] if result.limits else []),
            device_panel(result.device),
        ],
    )
    return Report(page, result.summary, result.files)


def _interval(values: list[float]) -> tuple[float, float]:
    found = spread(values) if len(values) > 1 else None
    return (found.low, found.high) if found else (values[0], values[0])


def _score_interval(result: Learning, scores: list[float]) -> tuple[float, float]:
    """That of a few seeds can reach beyond what is possible."""
    low, high = _interval(scores)
    return (max(low, 0.0), min(high, 1.0)) if result.score == "accuracy" else (low, high)


def _score(result: Learning, runs: list[Run]) -> str:
    if not np.isfinite(mean := mean_of(runs, "score")):
        return "diverged"
    low, high = (show_score(result.score, each) for each in _score_interval(result, [run.score for run in runs]))
    return show_score(result.score, mean) + f" ({low} to {high})" * (len(runs) > 1)


def _loss(runs: list[Run]) -> str | None:
    loss = mean_of(runs, "loss")
    return f"{loss:.3g}" if np.isfinite(loss) else None


def _costs(runs: list[Run]) -> tuple[str | None, str | None]:
    energy = mean_of(runs, "energy")
    return (f"{mean_of(runs, 'pulses'):,.0f}", show_si(energy, "J")) if energy else (None, None)


def _limiting_flaw(result: Learning) -> str | None:
    """The one without which the score gains most, if it surely does."""
    if not result.limits:
        return None
    before = result.runs[result.limited]
    gains = {
        flaw: [result.sign * (run.score - other.score) for run, other in zip(runs, before, strict=True)]
        for flaw, runs in result.limits.items()
    }
    flaw = max(gains, key=lambda each: np.nan_to_num(np.mean(gains[each]), nan=-np.inf))
    return flaw if _interval(gains[flaw])[0] > 0 else None


def _limits(result: Learning) -> Panel:
    sides = {"as it is": result.runs[result.limited]} | {
        f"without {flaw}": runs for flaw, runs in result.limits.items()
    }
    intervals = np.transpose([_score_interval(result, [run.score for run in runs]) for runs in sides.values()])
    points = Series(
        "", range(len(sides)), [mean_of(runs, "score") for runs in sides.values()], "points", 1, (*intervals,)
    )  # type: ignore[arg-type]
    text = _TEMPLATE.text("limits", result)
    table = Table(("", score_name(result.score)), [(side, _score(result, runs)) for side, runs in sides.items()])
    chart = Chart("One flaw switched off", score_name(result.score), "", [points], categories=[*sides])
    return Panel("What limits this device", text, [chart], [table])


def _curves(result: Learning) -> Chart:
    series = []
    for colour, (name, runs) in enumerate(result.runs.items()):
        if curves := [run.curve for run in runs if run.curve]:
            stages = np.transpose(curves)[1:]  # the untrained start would flatten the rest
            seen = np.linspace(0, result.samples, len(stages) + 1)[1:]
            low, high = np.transpose([_score_interval(result, each.tolist()) for each in stages])
            series.append(Series(name, seen, stages.mean(1), "markers", colour, (low, high)))
    return Chart(
        "Learning curves, on held-out examples", "examples seen", score_name(result.score), series, legend_below=True
    )
