"""The layers whose own noise is far from a Gaussian."""

from dataclasses import asdict

from analogbnn.analyses.analysis import Analysis, Outcome, StudyContext
from analogbnn.deployment.diagnosis import Diagnosis, diagnose
from analogbnn.display.content import Panel, Table
from analogbnn.display.figures import rounded, show_distance
from analogbnn.display.labels import by_layer
from analogbnn.display.prose import Prose
from crossbar.programming.spec import specify


def _run(study: StudyContext) -> dict[str, Diagnosis] | None:
    if study.bench.saves_time and specify(*study.setup).shape.family == "gaussian":
        return None
    return diagnose(study.chip, study.bench.examples, seed=study.bench.sampling.seed)


def _summary(diagnoses: dict[str, Diagnosis]) -> list[dict[str, object]]:
    return [{"name": name, **asdict(each)} for name, each in diagnoses.items()]


def worst_of_each_layer(result: Outcome) -> dict[str, Diagnosis]:
    return {
        name: max(groups, key=lambda each: (len(each.at_risk or ""), each.distance))
        for name, groups in by_layer(result.record(DIAGNOSIS) or {}).items()
    }


def _panels(diagnoses: dict[str, Diagnosis], result: Outcome) -> list[Panel]:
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
    text = _TEMPLATE.text("panel")
    return [Panel("Where shape could matter", text, tables=[Table(header, rows)], folded=True)]


_TEMPLATE = Prose(
    """
% macro panel()
  How far each layer's own noise is from a Gaussian, computed and not sampled. A sum of many terms of equal size hides
  the device's shape, and the effective fan-in counts those terms. A layer is at risk in the bulk at a distance of
  0.005, and in the tails if a 0.1% quantile moves by 10%. Later layers may average it out. A grouped convolution shows
  its worst group.
% endmacro
"""
)

DIAGNOSIS = Analysis("diagnosis", _run, summary=_summary, panels=_panels)
