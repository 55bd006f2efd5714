"""What each network generates: pictures, the scores of its samples, and continuations of text."""

from functools import partial
from typing import Any

import numpy as np
from torch import nn

from analogbnn.analyses.analysis import Analysis, Outcome, StudyContext
from analogbnn.comparing.testbench import Testbench
from analogbnn.comparing.verdicts import Comparison
from analogbnn.display.content import Panel, Picture, Table
from analogbnn.display.labels import score_name, show_score
from analogbnn.nn.batches import Inputs, beside
from analogbnn.nn.randomness import sampling

_Pictures = dict[str, np.ndarray]  # by title
_Scores = dict[str, float | str]
_Continuations = list[tuple[str, str]]  # of (prompt, text)


def _pictures(bench: Testbench, network: nn.Module, name: str, comparison: Comparison) -> _Pictures:
    with sampling(network, bench.seed("pictures")):
        return bench.task.pictures(network, _inputs(bench, network)) if bench.task else {}


def _scores(bench: Testbench, network: nn.Module, name: str, comparison: Comparison) -> _Scores:
    with sampling(network, bench.seed("generation")):
        return bench.task.generation(network, bench.subject.train) if bench.task else {}


def _continuations(bench: Testbench, network: nn.Module, name: str, comparison: Comparison) -> _Continuations:
    with sampling(network, bench.seed("continuations")):
        return bench.task.continuations(network, _inputs(bench, network)) if bench.task else []


def _inputs(bench: Testbench, network: nn.Module) -> Inputs:
    return beside(network, next(bench.examples.parts()).inputs)


def _by_network(name: str, study: StudyContext) -> dict[str, Any] | None:
    return study.observed[name] if study.observed[name]["software"] else None


def _picture_panels(pictures: dict[str, _Pictures], result: Outcome) -> list[Panel]:
    return [
        Panel(title, charts=[Picture(name, each[title]) for name, each in pictures.items()])
        for title in pictures["software"]
    ]


def _score_panels(scores: dict[str, _Scores], result: Outcome) -> list[Panel]:
    rows = [(score_name(key), *(show_score(key, each[key]) for each in scores.values())) for key in scores["software"]]
    return [Panel("Generated", tables=[Table(("", *scores), rows)])]


def _continuation_panels(written: dict[str, _Continuations], result: Outcome) -> list[Panel]:
    chip = [*written][-1]
    pairs = zip(written["software"], written[chip], strict=True)
    rows = [(prompt, in_software, on_chip) for (prompt, in_software), (_, on_chip) in pairs]
    text = "Each takes the likeliest token, from one sample. After their first difference the two see other prompts."
    return [Panel("Continuations", text, tables=[Table(("prompt", "software", chip), rows)])]


PICTURES = Analysis("pictures", partial(_by_network, "pictures"), None, _picture_panels, observe=_pictures)
GENERATION = Analysis("generation", partial(_by_network, "generation"), panels=_score_panels, observe=_scores)
CONTINUATIONS = Analysis(
    "continuations", partial(_by_network, "continuations"), panels=_continuation_panels, observe=_continuations
)
