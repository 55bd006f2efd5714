"""The verdict's checks between two sets of samples that share their random numbers.

Sample k of the chip is then close to sample k of the ideal one, and most of the sampling noise cancels. The checks'
estimators need independent sides, so each half of one side meets the other half of the other, and the same figure of
the ideal chip against itself, whose mean is 0, is taken off.
"""

from analogbnn.stats.output_terms import Scales, output_terms
from analogbnn.stats.tally import Terms
from analogbnn.tasks.task import Draws, Task

_BOUNDS = ("upper", "lower", "weight")  # on the total variation. Pairing only tightens them


def paired_terms(level: str, task: Task | None, scales: Scales, ideal: Draws, chip: Draws, samples: int) -> Terms:
    """A prediction takes that many `samples`."""
    if level == "decisions" and task:
        ideal, chip = (task.decisions(each, samples) for each in (ideal, chip))

    def terms(reference: Draws, other: Draws, again: Draws) -> Terms:
        if level == "outputs" or task is None:
            return output_terms(reference["outputs"], other["outputs"], again["outputs"], scales)
        if level == "predictive":
            return task.predictive_terms(reference, other, again)
        return task.decision_terms(reference, other, again)

    found: Terms = {}
    for reference, other, twin in zip(halves(ideal), halves(chip)[::-1], halves(ideal)[::-1], strict=True):
        null = terms(reference, twin, twin)
        for name, values in terms(reference, other, twin).items():
            found[name] = found.get(name, 0) + (values - null[name]) / 2
    found.pop("blow-ups", None)  # they come from the noise's shape, which the confirmation sees
    if "upper" in found:
        found |= {name: values for name, values in terms(ideal, chip, ideal).items() if name in _BOUNDS}
    return found


def halves(draws: Draws) -> list[Draws]:
    return [{name: values[:, half::2] for name, values in draws.items()} for half in (0, 1)]
