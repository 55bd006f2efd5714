"""What hardware-aware training or recalibration gains."""

from dataclasses import dataclass, replace

from analogbnn.analyses.analysis import Analysis, Outcome, StudyContext
from analogbnn.comparing.rounds import USUAL_SAMPLES
from analogbnn.comparing.scorer import ChipResult, Side
from analogbnn.comparing.testbench import Testbench
from analogbnn.display.content import Panel, Table
from analogbnn.display.figures import with_interval
from analogbnn.display.labels import score_name, show_change, show_score
from analogbnn.display.prose import Prose
from analogbnn.tasks.scoring import Change

_AIMS = {"nll": 0.02, "calibration_error": 0.01}


@dataclass(frozen=True)
class Mitigation:
    """`software` is the unconstrained network, `before` is that network on the chip, and `changes` go from that
    software network to the mitigated chip."""

    software: Side
    before: ChipResult
    changes: dict[str, Change]
    trained_for_device: bool
    kl_weight: float | None


def _run(study: StudyContext) -> Mitigation | None:
    bench, outcome = study.bench, study.outcome
    unconstrained = bench.subject.unconstrained
    if unconstrained is None and (outcome.is_real or not bench.sampling.recalibrate):
        return None
    network = bench.network if unconstrained is None else unconstrained
    subject = replace(bench.subject.with_calibration(), network=network, test=bench.test, chip=None)
    sampling = bench.sampling.replace(recalibrate=False)
    plain = Testbench(subject, sampling, bench.progress, bench.level, study.setup.hardware, scores_all=bench.scores_all)
    before, _ = plain.examine(plain.program(*study.setup), "chip before mitigation", most=USUAL_SAMPLES)
    software = plain.software(before.comparison.samples)
    changes = plain.scorer.changes(software, outcome.analog)
    return Mitigation(software, before, changes, unconstrained is not None, outcome.provenance.kl_weight)


def _summary(mitigation: Mitigation) -> dict[str, object]:
    return {
        "software": mitigation.software.scores,
        "kl_weight": mitigation.kl_weight,
        "before": mitigation.before.summary,
        "changes": mitigation.changes,
    }


def _panels(mitigation: Mitigation, result: Outcome) -> list[Panel]:
    after = result.analog
    sides = mitigation.software, mitigation.before, after
    rows: list[tuple] = [
        (score_name(key), *(show_score(key, side.scores[key], change) for side in sides), show_change(key, change))
        for key, change in mitigation.changes.items()
    ]
    distances = (with_interval(chip.comparison.outputs) for chip in (mitigation.before, after))
    rows.append(("distance from its own software network", "", *distances, ""))
    header = ("", "unconstrained software", "chip before", "chip after", "after less software (95% interval)")
    text = _TEMPLATE.text("panel")
    return [Panel("Before and after", text, tables=[Table(header, rows)])]


_TEMPLATE = Prose(
    """
% macro lead(mitigation, result)
  % set before, after = mitigation.before.comparison.outputs, result.analog.comparison.outputs
  % if after.verdict != "equivalent" and after.distance >= before.distance
    {{ "Hardware-aware training" if mitigation.trained_for_device else "Recalibration" }} did not help: without it the
    distance is {{ before | with_interval }}.
  % endif
% endmacro

% macro findings(mitigation, result)
  % for name, aim in AIMS.items() if name in mitigation.changes
    % set change = mitigation.changes[name]
    {{ "The chip after mitigation, against the unconstrained software network:" if loop.first }}
    its {{ name | score_name }} changes by {{ name | show_change(change) }}, which
    {{ "meets" if change.change <= aim else "misses" }} the aim of at most
    {{ name | show_score(aim) }}{{ "." if loop.last else ";" }}
  % else
    Before mitigation the chip lay at {{ mitigation.before.comparison.outputs | with_interval }}.
  % endfor
% endmacro

% macro panel()
  Before is the unconstrained network; after is with hardware-aware training or recalibration.
% endmacro
""",
    score_name,
    show_change,
    show_score,
    with_interval,
    AIMS=_AIMS,
)

MITIGATION = Analysis("remedy", _run, summary=_summary, panels=_panels, template=_TEMPLATE)
