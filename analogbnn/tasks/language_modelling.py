"""Next-token prediction, in memory that does not follow the size of the vocabulary."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn

from analogbnn.nn.batches import Inputs, beside, call, count, output_mask, split, take, tensors_in
from analogbnn.nn.examples import Data, Examples, fingerprint, first_example
from analogbnn.nn.mean_field import MeanFieldMap
from analogbnn.nn.network import find, mean_weights
from analogbnn.nn.outputs import NO_TARGET, main_output
from analogbnn.nn.randomness import draws_noise, sampling
from analogbnn.stats.divergences import VARIATION_MARGIN, variation_terms
from analogbnn.stats.output_terms import Scales
from analogbnn.stats.tally import Terms
from analogbnn.tasks.classification import (
    MASKED,
    Classification,
    categorical_probe,
    mutual_information,
    reliability,
    share_counted,
)
from analogbnn.tasks.likelihoods import mixture_nll
from analogbnn.tasks.metrics import Predictions
from analogbnn.tasks.monte_carlo import is_stochastic, with_quick_products
from analogbnn.tasks.task import Draws, Statistics, Task, by_prediction
from analogbnn.tasks.vocabulary import LIKELIEST, Probes, group_logits, likeliest_of_mean, with_the_rest
from crossbar.streams import derive
from devices.errors import InputError

_TOKENS_A_CALL = 512
_TOKENS_IN_A_PAIR = 256  # both networks' whole distributions are then in memory
_LOGITS_AT_A_TIME = 1 << 22
_PROMPTS, _PROMPT_TOKENS, _NEW_TOKENS = 3, 12, 12
_LEAK_OVER_ROUNDING = 100
_OF_EACH_TOKEN = Classification()


@dataclass(frozen=True, eq=False, kw_only=True)
class LanguageModelling(Task):
    """The network gives (examples, tokens, vocabulary) logits, each for the token after its own.

    The tokens are the keyword `decoder_input_ids` or `input_ids`, or the first input, so no targets are needed. Padding
    is left out, and so are targets of -100. So that a sample stays small, the outputs are the logits of 128 groups of
    the vocabulary, and the total variation over the whole vocabulary is estimated from 128 tokens that are drawn for
    each position. `decode` turns token numbers into text, for the report.
    """

    decode: Callable[[Sequence[int]], str] | None = field(default=None, repr=False)
    predictive_measure = "total variation"
    predictive_margin = VARIATION_MARGIN
    epistemic_measure = "mutual information"
    error_check = "error rate"
    needs_targets = False

    def loss(self, network: nn.Module, batch: Examples, examples: int) -> torch.Tensor:
        logits, following, counted = _predictions(network, batch.inputs)
        if batch.targets is not None:
            counted = counted & (batch.targets[:, 1:] != NO_TARGET)
        return (nn.functional.cross_entropy(logits.mT, following, reduction="none") * counted).sum(1)

    def fisher_probe(self, network: nn.Module, batch: Examples) -> torch.Tensor:
        logits, _, counted = _predictions(network, batch.inputs)
        return categorical_probe(logits, counted)

    def draw(self, network: nn.Module, inputs: Inputs) -> dict[str, torch.Tensor]:
        parts = [each for part in _in_calls(inputs) for each in self._reduced_parts(network, part)]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def against(self, reference: nn.Module) -> Task:
        return _Compared(reference=reference)

    def check_network(self, network: nn.Module, inputs: Inputs) -> None:
        """Changing a sequence's second half must leave the logits of its first half as they are."""
        longest = 0 if (mask := output_mask(inputs)) is None else int(mask.sum(1).argmax())
        one = beside(network, take(inputs, slice(longest, longest + 1)), copy=True)
        tokens = tokens_of(one)
        mask = output_mask(one)
        places = torch.arange(tokens.shape[1], device=tokens.device)
        places = places if mask is None else places[mask[0]]
        earlier, later = places[: max(1, len(places) // 2)], places[max(1, len(places) // 2) :]

        def logits() -> torch.Tensor:
            with sampling(network, 0), mean_weights(network) if find(network, MeanFieldMap) else ExitStack():
                return _logits(network, beside(network, one, copy=True))[0]

        before, again = logits(), logits()
        tokens[0, later] = torch.where(tokens[0, later] > 0, tokens[0, later] - 1, 1)
        leak = (logits() - before)[earlier].nan_to_num(0, 0, 0).abs().max()
        rounding = (
            torch.finfo(before.dtype).eps * before[earlier].nan_to_num(0, 0, 0).clamp_min(MASKED / 1e5).abs().max()
        )
        noise = (again - before)[earlier].nan_to_num(0, 0, 0).abs().max()
        if leak > min(_LEAK_OVER_ROUNDING * rounding, 0.05 * before[earlier].nan_to_num(0, 0, 0).std()) + 3 * noise:
            raise InputError(
                "the model is not causal: its logits see later tokens, so a perplexity would mean nothing. Make it a "
                'decoder, or score the tokens that you mask as a "classification"'
            )

    def prediction(self, draws: Draws, targets: np.ndarray | None) -> Predictions:
        """The likeliest next token, and the true one. Whole distributions would not fit in memory."""
        counted = _counted(draws, np.asarray(targets))
        decided = self.decisions(draws, samples=draws["following"].shape[1])
        return Predictions(*(decided[name][:, 0][counted].astype(np.int64) for name in ("class", "following")))

    def continuations(self, network: nn.Module, inputs: Inputs) -> list[tuple[str, str]]:
        """Greedy, and within each example's own length. An encoder-decoder's prompt is its source."""
        found = []
        decode = self.decode or (lambda tokens: " ".join(map(str, tokens)))
        for one in split(take(inputs, slice(_PROMPTS)), 1):
            one, has_source = beside(network, one, copy=True), isinstance(one, Mapping) and "decoder_input_ids" in one
            tokens = tokens_of(one)
            mask = output_mask(one)
            places = [*range(tokens.shape[1])] if mask is None else mask[0].nonzero()[:, 0].tolist()
            start = 1 if has_source else min(_PROMPT_TOKENS, max(1, len(places) // 2))
            new = places[start : start + _NEW_TOKENS]
            for place in new:
                tokens[0, place] = _logits(network, _up_to(one, place + 1))[0, place - 1].argmax()
            prompt = tokens[0, places[:start]]
            if has_source and "input_ids" in one:
                prompt = one["input_ids"][0][one.get("attention_mask", torch.ones_like(one["input_ids"]))[0] != 0]
            found.append((decode(prompt.tolist()), decode(tokens[0, new].tolist())))
        return found

    def floored(self, scales: Scales, draws: Draws) -> Scales:
        return scales.in_one_unit()

    def check_targets(self, targets: torch.Tensor, draws: Draws) -> None:
        following = draws["following"][0, 0]
        own = targets[0].numpy()[1:] if targets.ndim == 2 else np.empty(0)
        if (
            own.shape != following.shape
            or ((own != following) & (own != NO_TARGET) & (draws["counted"][0, 0] > 0)).any()
        ):
            raise InputError(
                "a language model's targets are its inputs, not shifted, with -100 for none; or leave them out"
            )

    def predictive_terms(self, reference: Draws, other: Draws, again: Draws) -> Terms:
        terms = variation_terms(*(with_the_rest(side["probed"]) for side in (reference, other, again)))
        return {name: values / share_counted(reference) for name, values in terms.items()}

    def decisions(self, draws: Draws, samples: int) -> Draws:
        tokens, confidence = likeliest_of_mean(draws["likeliest"], draws["their_probabilities"], samples)
        same_in_all = {name: by_prediction(draws[name], samples)[:, :, 0] for name in ("following", "counted")}
        return {"class": tokens, "confidence": confidence, **same_in_all}

    def decision_terms(self, reference: Draws, other: Draws, again: Draws) -> Terms:
        return _OF_EACH_TOKEN.decision_terms(reference, other, again)

    def epistemic(self, draws: Draws) -> np.ndarray:
        return mutual_information(draws["probed"].astype(float))

    def errors(self, decisions: Draws, targets: np.ndarray) -> np.ndarray:
        counted = _counted(decisions, targets)
        wrong = (decisions["class"] != decisions["following"]).mean(1) * counted
        return wrong.sum(1, keepdims=True) / counted.sum(1, keepdims=True).clip(1)

    def statistics(self, draws: Draws, targets: np.ndarray) -> Statistics:
        """A row for each token."""
        counted = _counted(draws, targets)
        decided = self.decisions(draws, samples=draws["following"].shape[1])
        return {
            "nll": mixture_nll(draws["log_likelihood"].mT[counted].astype(float)),
            "correct": (decided["class"] == decided["following"])[:, 0][counted],
            "confidence": decided["confidence"][:, 0][counted],
        }

    def scores(self, statistics: Statistics) -> dict[str, float]:
        sizes, confidence, accuracy = reliability(statistics)
        nll = float(statistics["nll"].mean())
        return {
            "perplexity": math.exp(min(nll, 700)),
            "nll": nll,
            "accuracy": statistics["correct"].mean(),
            "calibration_error": float(np.average(np.abs(confidence - accuracy), weights=sizes)),
        }

    def paired_scores(
        self, reference: nn.Module, other: nn.Module, data: Data, samples: int, seed: int
    ) -> dict[str, float]:
        """Between the two mean distributions over the whole vocabulary, for each token: how often their likeliest
        tokens agree, and KL(reference || other) in nats."""
        if other is reference and not is_stochastic(reference, self, first_example(data)):
            return {"top1_agreement": 1.0, "token_kl": 0.0}
        agreeing, divergence, tokens = 0.0, 0.0, 0
        calls = (some for part in data.parts() for some in _in_calls(part.inputs, _TOKENS_IN_A_PAIR))
        for number, inputs in enumerate(calls):
            ours, theirs = (
                _log_mean(network, inputs, samples, derive(seed, number, side))
                for side, network in enumerate((reference, other))
            )
            agreeing += float((ours.argmax(1) == theirs.argmax(1)).sum())
            divergence += float(theirs.neg_().add_(ours).mul_(ours.exp()).nan_to_num_(0).sum(dtype=torch.float64))
            tokens += len(ours)
        return {"top1_agreement": agreeing / tokens, "token_kl": divergence / tokens}

    def _reduced_parts(self, network: nn.Module, inputs: Inputs) -> list[dict[str, torch.Tensor]]:
        """A few sequences at a time, since each step copies their logits."""
        found = _predictions(network, inputs)
        size = max(1, _LOGITS_AT_A_TIME // found[0][0].numel())
        parts = zip(*(each.split(size) for each in found), split(inputs, size), strict=True)
        return [_reduced(logits, following, counted, self._probes(own)) for logits, following, counted, own in parts]

    def _probes(self, inputs: Inputs) -> Probes | None:
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class _Compared(LanguageModelling):
    """Every network's draws keep the same probes of a sequence, which one sample of the `reference` chooses."""

    reference: nn.Module = field(repr=False)
    known: dict[str, Probes] = field(default_factory=dict, repr=False, compare=False)

    def _probes(self, inputs: Inputs) -> Probes:
        each = [self._of_sequence(sequence) for sequence in split(inputs, 1)]
        return Probes(*map(torch.stack, zip(*each, strict=True)))

    def _of_sequence(self, sequence: Inputs) -> Probes:
        if (key := fingerprint(Examples(sequence))) not in self.known:
            seed = derive(0, "probes", key)
            with sampling(self.reference, seed):
                logits, _, _ = _predictions(self.reference, beside(self.reference, sequence, copy=True))
            self.known[key] = Probes.of(logits[0].softmax(1), torch.Generator().manual_seed(seed))
        return self.known[key]


def are_next_tokens(inputs: Inputs, targets: torch.Tensor) -> bool:
    """Whether the targets are the decoder's own tokens, where they are any."""
    tokens = inputs.get("decoder_input_ids") if isinstance(inputs, Mapping) else None
    if tokens is None or tokens.shape != targets.shape:
        return False
    return bool(((targets == tokens.cpu()) | (targets == NO_TARGET)).all())


def _up_to(inputs: Inputs, length: int) -> Inputs:
    """The first tokens alone, which saves time. Only keywords say which inputs go by token."""
    if not isinstance(inputs, Mapping) or "decoder_input_ids" in inputs:
        return inputs
    shape = tokens_of(inputs).shape
    return {name: each[:, :length] if getattr(each, "shape", None) == shape else each for name, each in inputs.items()}


def tokens_of(inputs: Inputs) -> torch.Tensor:
    names = [name for name in ("decoder_input_ids", "input_ids") if isinstance(inputs, Mapping) and name in inputs]
    tokens = inputs[names[0]] if names else tensors_in(inputs)[0]
    if tokens.ndim != 2 or tokens.shape[1] < 2 or tokens.is_floating_point():
        raise InputError("a language model's inputs are token numbers of (examples, tokens), with at least two tokens")
    return tokens


def _in_calls(inputs: Inputs, tokens: int = _TOKENS_A_CALL) -> Iterator[Inputs]:
    return split(inputs, max(1, tokens // tokens_of(inputs).shape[1]))


def _logits(network: nn.Module, inputs: Inputs) -> torch.Tensor:
    tokens = tokens_of(inputs)
    logits = main_output(call(network, inputs), count(inputs))
    if logits.shape[:-1] != tokens.shape or tokens.max() >= logits.shape[-1]:
        raise InputError(f"a language model gives logits of (examples, tokens, vocabulary), not {tuple(logits.shape)}")
    return logits


def _predictions(network: nn.Module, inputs: Inputs) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """For all tokens but the last: the logits, the token that follows, and whether neither is padding."""
    tokens = tokens_of(inputs).long()
    mask = output_mask(inputs)
    logits = _logits(network, inputs)
    mask = torch.ones_like(tokens, dtype=torch.bool) if mask is None else mask
    return logits[:, :-1].float(), tokens[:, 1:], mask[:, :-1] & mask[:, 1:]


def _reduced(
    logits: torch.Tensor, following: torch.Tensor, counted: torch.Tensor, probes: Probes | None
) -> dict[str, torch.Tensor]:
    """Padding is one constant on every network, so that no distance sees it."""
    logs = logits.log_softmax(2)
    likelihood = logs.gather(2, following[..., None])[..., 0]
    probabilities = logs.exp_()
    padding = ~counted[..., None]
    likeliest = probabilities.topk(min(LIKELIEST, logits.shape[2]), dim=2)
    found = {
        "outputs": group_logits(probabilities).masked_fill(padding, MASKED).flatten(1),
        "likeliest": likeliest.indices.masked_fill(padding, 0),
        "their_probabilities": likeliest.values.masked_fill(padding, 0),
        "following": following,
        "counted": counted,
        "log_likelihood": likelihood * counted,
    }
    if probes is None:
        return found
    if probes.tokens.max() >= logits.shape[2]:
        raise InputError("the two language models have vocabularies of different sizes")
    return found | {"probed": probes.read(probabilities).masked_fill(padding, 0)}


def _counted(draws: Draws, targets: np.ndarray) -> np.ndarray:
    return (draws["counted"][:, 0] > 0) & (targets[:, 1:] != NO_TARGET if targets.ndim == 2 else True)


def _log_mean(network: nn.Module, inputs: Inputs, samples: int, seed: int) -> torch.Tensor:
    """(counted tokens, vocabulary)"""
    samples = samples if draws_noise(network) else 1
    total = torch.zeros(())
    with sampling(network, seed), with_quick_products(network):
        for _ in range(samples):
            logits, _, counted = _predictions(network, beside(network, inputs, copy=True))
            total = logits[counted].softmax(1).add_(total)
    return total.div_(samples).clamp_min_(1e-38).log_().cpu()
