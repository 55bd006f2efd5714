"""How many Monte Carlo samples one prediction needs."""

import numpy as np

from analogbnn.comparing.comparison import Reference
from analogbnn.comparing.rounds import USUAL_SAMPLES
from analogbnn.comparing.tallying import Source, tallied
from analogbnn.comparing.testbench import Testbench
from analogbnn.stats.checks import RISK_OF_EQUIVALENT, Check, Evidence, checks_of
from analogbnn.stats.tally import Terms
from analogbnn.tasks.task import Draws, Task

_COUNTS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50)
_FOR_A_VARIANCE = 20  # sqrt(2 / 19) is within the variance's margin of a third
_SHARE_OF_THE_DECISIONS_MARGIN = 1 / 3  # the chip, which is judged against as few samples, takes its own


def samples_needed(bench: Testbench, level: str, reads_wait: bool) -> int:
    """The fewest with which the software network is near to what it gives with many, in the predictive distribution or
    in the decisions. The weights' uncertainty needs enough for a variance too. Where `reads_wait` for independent
    noise, one sample is taken unless it is surely beyond the whole margin."""
    least = _FOR_A_VARIANCE if level == "outputs" else 1
    if not bench.is_stochastic:
        return 1
    if bench.task is None:
        return least
    reference = Reference(
        bench.network, bench.examples, USUAL_SAMPLES, 1, bench.task, bench.seed("samples"), yardstick=False
    )
    single = _against_many(reference, level, 1) if reads_wait and least == 1 else None
    if single and (single.low or 0.0) <= single.margin:
        return 1
    share = _SHARE_OF_THE_DECISIONS_MARGIN if level == "decisions" else 1
    enough = (
        count for count in _COUNTS if count >= least and _is_within(_against_many(reference, level, count), share)
    )
    return next(enough, USUAL_SAMPLES)


def _is_within(check: Check, share: float) -> bool:
    return check.value <= share * check.margin


def _against_many(reference: Reference, level: str, count: int) -> Check:
    task: Task = reference.task  # type: ignore[assignment]

    def terms(ours: Draws, again: Draws) -> dict[str, Terms]:
        drawn = again["outputs"].shape[1]
        if level == "decisions":
            many = task.decisions(ours, drawn // 2)
            return {level: task.decision_terms(many, task.decisions(again, min(count, drawn // 2)), many)}
        chosen = np.random.default_rng(0).permutation(drawn) % count
        return {level: task.predictive_terms(ours, {name: values[:, chosen] for name, values in again.items()}, again)}

    tallies = tallied(terms, Source(reference.samples), Source(reference.again))[level]
    return checks_of(Evidence(tallies, {}, USUAL_SAMPLES, RISK_OF_EQUIVALENT), task.predictive_margin)[0]
