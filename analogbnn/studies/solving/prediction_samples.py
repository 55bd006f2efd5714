"""How many Monte Carlo samples one prediction needs."""

import numpy as np

from analogbnn.stats.checks import RISK_OF_EQUIVALENT, Evidence, checks_of
from analogbnn.stats.tally import Terms
from analogbnn.studies.comparison import Reference
from analogbnn.studies.rounds import USUAL_SAMPLES
from analogbnn.studies.tallying import Source, tallied
from analogbnn.studies.testbench import Testbench
from analogbnn.tasks.task import Draws, Task

_COUNTS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50)
_FOR_A_VARIANCE = 20  # sqrt(2 / 19) is within the variance's margin of a third
_SHARE_OF_THE_DECISIONS_MARGIN = 1 / 3  # the chip, which is judged against as few samples, takes its own


def samples_needed(bench: Testbench, level: str) -> int:
    """The fewest with which the software network is near to what it gives with many, in the predictive distribution or
    in the decisions. The weights' uncertainty needs enough for a variance too."""
    least = _FOR_A_VARIANCE if level == "outputs" else 1
    if not bench.is_stochastic:
        return 1
    if bench.task is None:
        return least
    reference = Reference(
        bench.network, bench.examples, USUAL_SAMPLES, 1, bench.task, bench.seed("samples"), yardstick=False
    )
    return next((count for count in _COUNTS if count >= least and _are_enough(reference, level, count)), USUAL_SAMPLES)


def _are_enough(reference: Reference, level: str, count: int) -> bool:
    task: Task = reference.task  # type: ignore[assignment]

    def terms(ours: Draws, again: Draws) -> dict[str, Terms]:
        drawn = again["outputs"].shape[1]
        if level == "decisions":
            many = task.decisions(ours, drawn // 2)
            return {level: task.decision_terms(many, task.decisions(again, min(count, drawn // 2)), many)}
        chosen = np.random.default_rng(0).permutation(drawn) % count
        return {level: task.predictive_terms(ours, {name: values[:, chosen] for name, values in again.items()}, again)}

    tallies = tallied(terms, Source(reference.samples), Source(reference.again))[level]
    check = checks_of(Evidence(tallies, {}, USUAL_SAMPLES, RISK_OF_EQUIVALENT), task.predictive_margin)[0]
    return check.value <= check.margin * (_SHARE_OF_THE_DECISIONS_MARGIN if level == "decisions" else 1)
