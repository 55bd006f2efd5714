"""Classification with a categorical likelihood."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from scipy import special
from torch import nn

from analogbnn.nn.batches import Inputs, call, count, output_mask
from analogbnn.nn.examples import Examples
from analogbnn.nn.outputs import NO_TARGET, main_output
from analogbnn.stats.divergences import VARIATION_MARGIN, variation_terms
from analogbnn.stats.output_terms import Scales
from analogbnn.stats.tally import Terms
from analogbnn.tasks.likelihoods import at_coverage, mixture_nll
from analogbnn.tasks.metrics import Predictions
from analogbnn.tasks.task import Draws, Statistics, Task, by_prediction, random_signs
from devices.errors import InputError

BINS = 15
MASKED, _MASKING_GAP = -1e9, 1000.0
_NEAR_A_POWER = 0.005  # in decades: an added mask of -10,000 leaves room for logits of 100


@dataclass(frozen=True, eq=False, kw_only=True)
class Classification(Task):
    """The network gives one logit a class. They are compared after centring, since their common level means nothing.

    With `one_logit` it gives only that of class 1, against 0 for class 0: a sigmoid, for each of any number of
    labels. Logits for several tokens or pixels get a
    softmax each, along `class_axis`: by default the last of (batch, tokens, classes), and axis 1 of an image.
    A logit that was masked is left out of the distances.
    """

    one_logit: bool = False
    class_axis: int | None = None
    compared: ClassVar[bool] = True
    predictive_measure = "total variation"
    predictive_margin = VARIATION_MARGIN
    uncertainty_measure = epistemic_measure = "mutual information"
    bounded_measure = "the error rate"
    error_check = "error rate"

    def loss(self, network: nn.Module, batch: Examples, examples: int) -> torch.Tensor:
        logits = self._logits(network, batch.inputs)
        targets = batch.targets.reshape(logits.shape[:2]).long()
        return (
            nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
            .view_as(targets)
            .sum(1)
        )

    def draw(self, network: nn.Module, inputs: Inputs) -> dict[str, torch.Tensor]:
        logits = self._logits(network, inputs)
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        largest, classes = logits.max(2, keepdim=True)
        outputs = _centred(logits, largest) if self.compared else logits - largest
        counted = self._mask(inputs)
        if counted is None or counted.shape != logits.shape[:2]:
            return {"outputs": outputs.flatten(1), "class": classes[..., 0]}
        # Padding is one constant on every network, so that no distance sees it.
        outputs = outputs.masked_fill(~counted[..., None], MASKED)
        return {"outputs": outputs.flatten(1), "class": classes[..., 0] * counted, "counted": counted}

    def for_scores(self) -> Task:
        is_plain = type(self) is Classification
        return _ForScores(one_logit=self.one_logit, class_axis=self.class_axis) if is_plain else self

    def fisher_probe(self, network: nn.Module, batch: Examples) -> torch.Tensor:
        return categorical_probe(self._logits(network, batch.inputs), self._mask(batch.inputs))

    def predictive_terms(self, reference: Draws, other: Draws, again: Draws) -> Terms:
        terms = variation_terms(*map(probabilities, (reference, other, again)))
        return {name: values / share_counted(reference) for name, values in terms.items()}

    def floored(self, scales: Scales, draws: Draws) -> Scales:
        return scales.in_one_unit()

    def prediction(self, draws: Draws, targets: np.ndarray | None) -> Predictions:
        """The mean probabilities: of each class; of each of several labels; or of the classes of each token that has a
        target."""
        mean = probabilities(draws).mean(1)
        if mean.shape[1] == 1:
            return Predictions(mean[:, 0], targets)
        if self.one_logit:
            return Predictions(mean[..., 1], targets)
        classes = _classes(np.zeros(mean.shape[:2]) if targets is None else targets, draws)
        counted = classes != NO_TARGET
        return Predictions(mean[counted], None if targets is None else classes[counted])

    def decisions(self, draws: Draws, samples: int) -> Draws:
        """The likeliest class of each token, by the mean probabilities."""
        classes = by_prediction(probabilities(draws), samples).sum(2).argmax(3)
        if "counted" not in draws:
            return {"class": classes}
        return {"class": classes, "counted": by_prediction(draws["counted"], samples)[:, :, 0]}

    def decision_terms(self, reference: Draws, other: Draws, again: Draws) -> Terms:
        """P(the two disagree), less P(the reference disagrees with itself): the share of decisions that the other
        changes. A quiet network lowers that by agreeing with the reference's likeliest decision, which could hide a
        bias. So the second column takes off the mean of both networks' disagreements with themselves."""
        across = _disagreement(reference["class"], other["class"])
        ours, theirs = (_self_disagreement(side["class"]) for side in (reference, other))
        columns = np.stack([across - ours, across - (ours + theirs) / 2], axis=1)
        share = share_counted(reference)
        decided = np.full((len(columns), 1), reference["class"].shape[2]) * share
        return {"agreement": columns / share, "decided": decided}

    def errors(self, decisions: Draws, targets: np.ndarray) -> np.ndarray:
        targets = _classes(targets, decisions)
        counted = targets != NO_TARGET
        wrong = (decisions["class"] != targets[:, None]).mean(1) * counted
        return wrong.sum(1, keepdims=True) / counted.sum(1, keepdims=True).clip(1)

    def epistemic(self, draws: Draws) -> np.ndarray:
        return mutual_information(probabilities(draws))

    def check_targets(self, targets: torch.Tensor, draws: Draws) -> None:
        tokens = draws["class"].shape[2]
        classes = draws["outputs"].shape[2] // tokens
        allowed = torch.tensor([*range(classes), *([NO_TARGET] if tokens > 1 else [])])
        if targets[0].numel() != tokens or not torch.isin(targets.double(), allowed).all():
            each = "each target" if tokens == 1 else f"each of an example's {tokens} targets"
            or_none = f", or {NO_TARGET} for none" if tokens > 1 else ""
            raise InputError(
                f"the logits are for {classes} classes, so {each} must be one class from 0 to {classes - 1}{or_none}; "
                'for numbers, set the task to "regression"'
            )

    def blind_nll(self, known: np.ndarray, targets: np.ndarray) -> float:
        known, targets = (each[each != NO_TARGET].astype(np.int64) for each in (known, targets))
        counts = np.bincount(known, minlength=targets.max() + 1) + 0.5
        return float(-np.log(counts[targets] / counts.sum()).mean())

    def uncertainty(self, statistics: Statistics) -> np.ndarray:
        return statistics["epistemic"]

    def bounded_loss(self, draws: Draws, targets: np.ndarray, known: np.ndarray) -> np.ndarray:
        return self.errors(self.decisions(draws, 1), targets)

    def statistics(self, draws: Draws, targets: np.ndarray) -> Statistics:
        """A row for each token that has a target."""
        counted = _classes(targets, draws) != NO_TARGET
        logs = special.log_softmax(_by_token(draws), axis=3).transpose(0, 2, 1, 3)[counted]
        each = np.exp(logs)
        targets = _classes(targets, draws)[counted]
        mean = each.mean(1)
        rows = np.arange(len(targets))
        aleatoric = special.entr(each).sum(2).mean(1)
        varies = (logs != logs[:, :1]).any((1, 2))
        return {
            "class": mean.argmax(1),
            "correct": mean.argmax(1) == targets,
            "confidence": mean.max(1),
            "nll": mixture_nll(logs[rows, :, targets]),
            "brier": (mean**2).sum(1) - 2 * mean[rows, targets] + 1,
            "mass_before_target": (mean * (mean > mean[rows, targets, None])).sum(1),
            "epistemic": np.where(varies, special.entr(mean).sum(1) - aleatoric, 0.0),
            "aleatoric": aleatoric,
        }

    def scores(self, statistics: Statistics) -> dict[str, float]:
        sizes, confidence, accuracy = reliability(statistics)
        return {
            "accuracy": statistics["correct"].mean(),
            "nll": statistics["nll"].mean(),
            "brier": statistics["brier"].mean(),
            "calibration_error": float(np.average(np.abs(confidence - accuracy), weights=sizes)),
            "coverage_90": (statistics["mass_before_target"] < 0.9).mean(),
            "accuracy_at_80": at_coverage(statistics["correct"], -statistics["confidence"]),
            "epistemic_entropy": statistics["epistemic"].mean(),
            "aleatoric_entropy": statistics["aleatoric"].mean(),
        }

    def _mask(self, inputs: Inputs) -> torch.Tensor | None:
        return None if self.one_logit else output_mask(inputs)

    def _logits(self, network: nn.Module, inputs: Inputs) -> torch.Tensor:
        """(inputs, tokens, classes)"""
        logits = main_output(call(network, inputs), count(inputs))
        if self.one_logit:
            return nn.functional.pad(logits.reshape(len(logits), -1, 1), (1, 0))
        if sum(size > 1 for size in logits.shape[1:]) > 1:
            logits = logits.movedim(self.class_axis or (-1 if logits.ndim == 3 else 1), -1)
            return logits.reshape(len(logits), -1, logits.shape[-1])
        if logits[0].numel() < 2:
            raise InputError("classification needs one logit a class, and at least two classes")
        return logits.reshape(len(logits), 1, -1)


class _ForScores(Classification):
    """Its logits only give scores, so none is taken for a mask."""

    compared = False


def _centred(logits: torch.Tensor, largest: torch.Tensor) -> torch.Tensor:
    """A mask becomes one constant. It lies far below the largest logit, as an outlier's logits may too; but it is a
    whole number that was filled in, or a power of ten that was added."""
    masked = logits < largest - _MASKING_GAP
    if masked.any():
        power = logits.abs().log10()
        masked &= (logits == logits.round()) | ((power - power.round()).abs() < _NEAR_A_POWER)
    level = logits.masked_fill(masked, 0).sum(2, keepdim=True) / (~masked).sum(2, keepdim=True)
    return (logits - level).masked_fill(masked, MASKED)


def probabilities(draws: Draws) -> np.ndarray:
    """(inputs, samples, tokens, classes)"""
    return special.softmax(_by_token(draws), axis=3)


def _by_token(draws: Draws) -> np.ndarray:
    logits = draws["outputs"]
    tokens = draws["class"].shape[2] if "class" in draws else 1
    return logits.reshape(*logits.shape[:2], tokens, -1).astype(float)


def categorical_probe(logits: torch.Tensor, counted: torch.Tensor | None) -> torch.Tensor:
    """Of (inputs, tokens, classes). Its gradient v has E[v v^T] = diag(p) - p p^T for each token."""
    each = logits.detach().softmax(2)
    signed = each.sqrt() * random_signs(each)
    products = (logits.masked_fill(each == 0, 0) * signed.sub_(each * signed.sum(2, keepdim=True))).sum(2)
    return (products if counted is None or counted.shape != products.shape else products * counted).sum()


def mutual_information(each: np.ndarray) -> np.ndarray:
    """From probabilities of (inputs, samples, tokens, classes) to (inputs, 1)."""
    return (special.entr(each.mean(1)).sum(2) - special.entr(each).sum(3).mean(1)).mean(1, keepdims=True)


def share_counted(draws: Draws) -> np.ndarray | float:
    return draws["counted"][:, :1].mean(2).clip(1e-9) if "counted" in draws else 1.0


def _classes(targets: np.ndarray, draws: Draws) -> np.ndarray:
    classes = targets.reshape(len(targets), -1).astype(np.int64)
    return np.where(draws["counted"][:, 0], classes, NO_TARGET) if "counted" in draws else classes


def _self_disagreement(decisions: np.ndarray) -> np.ndarray:
    count = decisions.shape[1]
    return _disagreement(decisions, decisions) * count / (count - 1)


def _disagreement(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Over all pairs of a decision of each."""
    return np.mean([(first[:, [k]] != second).mean((1, 2)) for k in range(first.shape[1])], axis=0)


def reliability(statistics: Statistics) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each bin's size, mean confidence and accuracy."""
    order = np.argsort(statistics["confidence"])
    bins = np.arange(len(order)) * min(BINS, len(order)) // len(order)
    sizes = np.bincount(bins)
    confidence, accuracy = (np.bincount(bins, statistics[name][order]) / sizes for name in ("confidence", "correct"))
    return sizes, confidence, accuracy
