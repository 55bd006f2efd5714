"""What a chip makes of inputs unlike those of training, where uncertainty matters most."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from analogbnn.analyses.analysis import Analysis, Outcome, StudyContext
from analogbnn.comparing.testbench import Testbench
from analogbnn.comparing.verdicts import Comparison
from analogbnn.deployment.defaults import calibration_size
from analogbnn.display.content import Chart, Panel, Series, Table
from analogbnn.display.prose import Prose
from analogbnn.nn.batches import count
from analogbnn.nn.examples import Data, Examples, Stream
from analogbnn.nn.mean_field import MeanFieldMap
from analogbnn.nn.network import find, mean_weights
from analogbnn.stats.checks import VARIANCE_MARGIN
from analogbnn.tasks.classification import Classification
from analogbnn.tasks.scoring import auroc
from analogbnn.tasks.task import Statistics
from analogbnn.training.splits import Shift

_STANDARD_ERRORS = 2
_SHIFTED_INPUTS, _TO_SAVE_TIME = 1000, 250
_LEAST_GAIN = 0.02  # in AUROC


@dataclass(frozen=True)
class Detection:
    """AUROCs: of the Bayesian network's mutual information, and of the largest probability of the network with its
    mean weights. Each is asked about its own errors."""

    uncertainty: float
    softmax: float


@dataclass(frozen=True)
class OutOfDistribution:
    """`uncertainty_kept` is the last chip's epistemic uncertainty on the shifted inputs, over the software network's.
    It is None for predictions of one sample, which have none. It `is_lost` if it is surely below the variance's margin.
    """

    description: str
    auroc: dict[str, float]  # by network
    uncertainty: dict[str, np.ndarray]  # by network, of each shifted input
    uncertainty_kept: float | None
    is_lost: bool


def _observe(bench: Testbench, network: nn.Module, name: str, comparison: Comparison) -> Statistics | None:
    applies = bench.task and bench.subject.shifted is not None and comparison.uncertainty_kept is not None
    return _on_shifted(bench, network, name) if applies else None


def _on_shifted(bench: Testbench, network: nn.Module, name: str) -> Statistics:
    return bench.scorer.statistics(network, shifted_examples(bench), bench.seed("shifted"), f"{name} on shifted inputs")


def shifted_examples(bench: Testbench) -> Data:
    """Shifted inputs, with dummy targets."""
    shift = bench.subject.shifted
    seed = bench.seed("shifted")
    target = bench.example.targets
    wanted = _TO_SAVE_TIME if bench.saves_time else _SHIFTED_INPUTS
    most = min(wanted, calibration_size(bench.example.inputs, from_the_test_set=True))
    if isinstance(shift, Shift):
        test = next(bench.test.sample(most, seed).parts())
        inputs = [shift.apply(test.inputs, torch.Generator().manual_seed(seed))]
    else:
        assert shift is not None
        inputs = [part.inputs for part in shift.sample(most, seed).parts()]
    return Stream(lambda _: [Examples(each, target.expand(count(each), *target.shape[1:])) for each in inputs])


def _run(study: StudyContext) -> OutOfDistribution | None:
    task, shift = study.bench.task, study.bench.subject.shifted
    usual, shifted = study.outcome.sides, study.observed[SHIFTED.name]
    if task is None or None in shifted.values():
        return None
    description = shift.description if isinstance(shift, Shift) else "the one that was given"
    doubts = {name: task.uncertainty(shifted[name]) for name in usual}
    aurocs = {name: auroc(task.uncertainty(side.statistics), doubts[name]) for name, side in usual.items()}
    software, *_, chip = (shifted[name]["epistemic"].reshape(len(doubts[name]), -1) for name in usual)
    uncertain = software.mean(0) > 0
    if not uncertain.any():
        return OutOfDistribution(description, aurocs, doubts, None, is_lost=False)
    # Each target counts as a share of its own uncertainty in software, whatever its unit.
    ours, theirs = ((each[:, uncertain] / software.mean(0)[uncertain]).mean(1) for each in (software, chip))
    shortfall = ours / VARIANCE_MARGIN - theirs
    is_lost = shortfall.mean() > _STANDARD_ERRORS * shortfall.std() / len(shortfall) ** 0.5
    return OutOfDistribution(description, aurocs, doubts, float(theirs.mean()), bool(is_lost))


def _summary(shifted: OutOfDistribution) -> dict[str, object]:
    return {"set": shifted.description, "auroc": shifted.auroc, "uncertainty_kept": shifted.uncertainty_kept}


def _panels(shifted: OutOfDistribution, result: Outcome) -> list[Panel]:
    assert result.task
    text = _SHIFTED.text("panel", shifted, result)
    rows = [(name, f"{value:.2f}") for name, value in shifted.auroc.items()]
    if found := (result.record(DETECTION) or {}).get("shifted"):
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
    return [Panel("Out of distribution", text, charts, [Table(("", "AUROC"), rows)])]


def _detection(study: StudyContext) -> dict[str, Detection]:
    """Whether a classifier's posterior tells `errors` and `shifted` inputs apart better than its plain softmax does."""
    bench = study.bench
    if not (find(bench.network, MeanFieldMap) and isinstance(bench.task, Classification) and bench.scorer.scored):
        return {}
    usual, shifted = study.outcome.software.statistics, study.observed[SHIFTED.name]["software"]
    with mean_weights(bench.network):
        plain = bench.scorer.statistics(bench.network, bench.test, bench.seed("scores"), "mean weights")
        plain_shifted = shifted and _on_shifted(bench, bench.network, "mean weights")
    doubts = [(usual["epistemic"], usual["correct"]), (-plain["confidence"], plain["correct"])]
    found = {}
    if all(0 < correct.mean() < 1 for _, correct in doubts):
        found["errors"] = Detection(*(auroc(doubt[correct], doubt[~correct]) for doubt, correct in doubts))
    if shifted and plain_shifted:
        found["shifted"] = Detection(
            auroc(usual["epistemic"], shifted["epistemic"]), auroc(-plain["confidence"], -plain_shifted["confidence"])
        )
    return found


_SHIFTED = Prose("""
% macro losses(shifted, result)
  % if shifted.is_lost
    On shifted inputs the chip keeps only {{ shifted.uncertainty_kept | percent }} of the uncertainty.
  % endif
% endmacro

% macro panel(shifted, result)
  The shifted set is {{ shifted.description }}. The AUROC is the chance that {{ result.task.uncertainty_measure }} is
  higher for a shifted input than for a test input; 0.5 is guessing.
  % if shifted.uncertainty_kept is not none
    On these inputs the chip has {{ shifted.uncertainty_kept | percent }} of the software's epistemic uncertainty.
  % endif
  % if shifted.auroc.software < 0.6
    Even in software, this network can hardly tell the shifted inputs from the others.
  % endif
% endmacro
""")
_DETECTION = Prose(
    """
% macro findings(detection, result)
  % for name, found in detection.items()
    % set gain = found.uncertainty - found.softmax
    {{ "In software, the epistemic uncertainty detects" if loop.first else "and" }}
    {{ "shifted inputs" if name == "shifted" else name }}
    {{ "about as well as" if gain | abs < LEAST_GAIN else "better than" if gain > 0 else "worse than" }}
    the softmax of the mean weights (AUROC {{ found.uncertainty | format(".2f") }} against
    {{ found.softmax | format(".2f") }}){{ "." if loop.last else "," }}
  % endfor
% endmacro
""",
    LEAST_GAIN=_LEAST_GAIN,
)

SHIFTED = Analysis("shifted", _run, summary=_summary, panels=_panels, template=_SHIFTED, observe=_observe)
DETECTION = Analysis("detection", _detection, template=_DETECTION)
