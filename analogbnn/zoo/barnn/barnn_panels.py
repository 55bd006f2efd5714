"""The report's panels for forecasts and molecules."""

import numpy as np

from analogbnn.display.content import Chart, Panel, Series
from analogbnn.display.labels import score_name
from analogbnn.report.study.task_panels import binned_chart, task_panels
from analogbnn.studies.results import Study
from analogbnn.zoo.barnn.forecasting import Forecasting
from analogbnn.zoo.barnn.molecules import Molecules

_SHOWN, _MEMBERS_SHOWN = ("rmse", "nll", "calibration_error"), 6


@task_panels.register
def _forecasts(task: Forecasting, result: Study) -> list[Panel]:
    assert result.targets is not None
    steps = np.arange(1, task.horizon + 1)
    truth = task.truth(result.targets)
    by_step = {
        name: dict(zip(steps, task.scores_by_step(side.statistics), strict=True)) for name, side in result.sides.items()
    }
    by_size = {name: task.scores_by_members(side.draws, result.targets) for name, side in result.sides.items()}

    def chart(score: str, x_label: str, curves: dict[str, dict]) -> Chart:
        series = [
            Series(
                name,
                [*each],
                [scores[score] for scores in each.values()],
                "line" if curves is by_step else "markers",
                colour,
            )
            for colour, (name, each) in enumerate(curves.items())
        ]
        return Chart(score_name(score), x_label, "", series)

    members = [
        Series("" if number else name, steps, member.reshape(truth.shape[1:])[:, 0], "thin", colour)
        for colour, (name, side) in enumerate(result.sides.items())
        for number, member in enumerate(side.draws["outputs"][0, :_MEMBERS_SHOWN])
    ]
    example = Chart(
        "One value of one forecast", "step", "value", [*members, Series("truth", steps, truth[0, :, 0], "dashed")]
    )
    along = [chart(score, "step", by_step) for score in (*_SHOWN, "epistemic_std")]
    return [
        Panel("Along the rollout", "The NLL is that of one value.", [*along, example]),
        Panel("Against the ensemble's size", "Over the whole rollout.", [chart(s, "members", by_size) for s in _SHOWN]),
    ]


@task_panels.register
def _molecules(task: Molecules, result: Study) -> list[Panel]:
    text = "Of the next token under one weight draw. The scores above are for one token too."
    return [Panel("Calibration", text, [binned_chart(result, "confidence", "accuracy")])]
