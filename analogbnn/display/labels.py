"""What a report calls the keys of summary.json."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import TypeVar

from analogbnn.display.figures import decimals, rounded, show, show_estimate
from analogbnn.tasks.scoring import Change
from crossbar.nonidealities import BY_NAME

LEVELS = {"decisions": "decisions", "predictive": "predictive distribution", "outputs": "outputs"}
MAIN_SCORES = (
    "mae",
    "rmse",
    "perplexity",
    "top1_agreement",
    "token_kl",
    "accuracy",
    "nll",
    "calibration_error",
    "cosine",
    "neighbour_overlap",
)
_SHARES = {
    "accuracy": "accuracy",
    "accuracy_at_80": "accuracy on the surest 80%",
    "coverage_90": "coverage of the 90% intervals",
    "calibration_error": "calibration error",
    "top1_agreement": "top-1 agreement",
    "neighbour_overlap": "neighbour overlap",
    "validity": "valid",
    "uniqueness": "unique",
    "novelty": "novel",
    "ring_closure_errors": "with a ring left open",
}
_IN_NATS = {
    "nll": "NLL",
    "software_nll": "NLL in software",
    "negative_elbo": "negative ELBO",
    "token_kl": "KL for each token",
    "epistemic_entropy": "epistemic entropy",
    "aleatoric_entropy": "aleatoric entropy",
}
_IN_THE_TARGETS_UNIT = {
    "mae": "MAE",
    "mae_at_80": "MAE on the surest 80%",
    "rmse": "RMSE",
    "crps": "CRPS",
    "epistemic_std": "epistemic std",
    "aleatoric_std": "aleatoric std",
}
_SCORES = _SHARES | _IN_NATS | _IN_THE_TARGETS_UNIT | {"brier": "Brier score"}
_Figures = TypeVar("_Figures")


def non_ideality(name: str) -> str:
    return BY_NAME[name].term if name in BY_NAME else name


def score_name(key: str, task: object = None) -> str:
    """With its unit. A task has the targets'."""
    unit = "nats" if key in _IN_NATS else getattr(task, "unit", "target") if key in _IN_THE_TARGETS_UNIT else "target"
    name = _SCORES.get(key, key.replace("_", " "))
    return name if unit == "target" else f"{name}, {unit}" if "(" in unit else f"{name} ({unit})"


def show_score(key: str, value: object, change: Change | None = None) -> str:
    """A share as a percentage, and any other score to three digits, or to as many as its `change` supports."""
    if not isinstance(value, float) or value != value:
        return show(value)
    if key in _SHARES:
        return f"{value:.1%}"
    if key == "cosine":
        return f"{value:.4f}"
    places = decimals(0.99 * value, 1.01 * value)
    if change and change.low < change.high:
        places = min(decimals(change.low, change.high), places + 1)
    return rounded(value, places)


def show_change(key: str, change: Change) -> str:
    scale, unit = (100, " points") if key in _SHARES else (1, "")
    return show_estimate(scale * change.change, scale * change.low, scale * change.high, "+") + unit


def main_score(scores: Mapping[str, float]) -> str | None:
    """The one that a first screen shows."""
    return next((key for key in ("mae", "perplexity", "accuracy", "neighbour_overlap") if key in scores), None)


def about_other_levels(verdicts: Mapping[str, str]) -> list[str]:
    """For a headline: those of the levels' verdicts that are not `equivalent`, the worst first."""
    sentences = []
    for verdict in ("different", "inconclusive"):
        if names := [LEVELS[level] for level, each in verdicts.items() if each == verdict]:
            sentences.append(f"On the {' and the '.join(names)} it is {verdict}.")
    return sentences


def by_layer(arrays: Mapping[str, _Figures]) -> dict[str, list[_Figures]]:
    """The arrays of a grouped convolution go together."""
    layers = defaultdict(list)
    for name, figures in arrays.items():
        layers[re.sub(r"\[\d+\]$", "", name)].append(figures)
    return layers
