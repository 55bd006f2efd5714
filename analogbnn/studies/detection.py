"""Whether a classifier's posterior tells errors and shifted inputs apart better than its plain softmax does."""

from dataclasses import dataclass

from analogbnn.nn.network import mean_weights
from analogbnn.studies.testbench import Testbench
from analogbnn.tasks.scoring import auroc
from analogbnn.tasks.task import Statistics


@dataclass(frozen=True)
class Detection:
    """AUROCs: of the Bayesian network's mutual information, and of the largest probability of the network with its
    mean weights. Each is asked about its own errors."""

    uncertainty: float
    softmax: float


def detection(bench: Testbench, usual: Statistics, shifted: Statistics | None) -> dict[str, Detection]:
    """For `errors`, if both networks make some, and for `shifted` inputs. The statistics are the software network's."""
    with mean_weights(bench.network):
        plain = bench.statistics(bench.network, bench.test, bench.seed("scores"), "mean weights")
        plain_shifted = shifted and bench.on_shifted(bench.network, "mean weights")
    doubts = [(usual["epistemic"], usual["correct"]), (-plain["confidence"], plain["correct"])]
    found = {}
    if all(0 < correct.mean() < 1 for _, correct in doubts):
        found["errors"] = Detection(*(auroc(doubt[correct], doubt[~correct]) for doubt, correct in doubts))
    if shifted and plain_shifted:
        found["shifted"] = Detection(
            auroc(usual["epistemic"], shifted["epistemic"]), auroc(-plain["confidence"], -plain_shifted["confidence"])
        )
    return found
