"""Whether the software network beats a guess that ignores the inputs."""

from analogbnn.analyses.analysis import Analysis, StudyContext
from analogbnn.display.prose import Prose
from analogbnn.nn.examples import all_targets

_LEAST_GAIN = 0.02  # in nats an example


def _run(study: StudyContext) -> float | None:
    """The guess's NLL."""
    bench = study.bench
    if bench.task is None or bench.example.targets is None:
        return None
    known, targets = (all_targets(data).numpy() for data in (bench.subject.train or bench.test, bench.test))
    return bench.task.blind_nll(known, targets)


_TEMPLATE = Prose(
    """
% macro warnings(blind, result)
  % set nll = result.software.scores.get("nll")
  % if nll is not none and not nll <= blind - LEAST_GAIN
    The software network scores no better than a guess that ignores the inputs (NLL {{ nll | format(".3f") }} against
    {{ blind | format(".3f") }}), so this says little about a useful one. Train it longer, or scale its inputs and
    targets.
  % endif
% endmacro
""",
    LEAST_GAIN=_LEAST_GAIN,
)

BLIND_GUESS = Analysis("blind_nll", _run, summary=None, template=_TEMPLATE)
