"""Whether the software network beats a guess that ignores the inputs."""

from analogbnn.analyses.analysis import Analysis, Outcome, StudyContext
from analogbnn.nn.examples import all_targets

_LEAST_GAIN = 0.02  # in nats an example


def _run(study: StudyContext) -> float | None:
    """The guess's NLL."""
    bench = study.bench
    if bench.task is None or bench.example.targets is None:
        return None
    known, targets = (all_targets(data).numpy() for data in (bench.subject.train or bench.test, bench.test))
    return bench.task.blind_nll(known, targets)


def _warnings(blind: float, result: Outcome) -> list[str]:
    nll = result.software.scores.get("nll")
    if nll is None or nll <= blind - _LEAST_GAIN:
        return []
    return [
        f"The software network scores no better than a guess that ignores the inputs (NLL {nll:.3f} against "
        f"{blind:.3f}), so this says little about a useful one. Train it longer, or scale its inputs and targets."
    ]


BLIND_GUESS = Analysis("blind_nll", _run, summary=None, warnings=_warnings)
