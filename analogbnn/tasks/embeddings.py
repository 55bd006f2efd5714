"""A model with no head, whose outputs are compared by their directions."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from analogbnn.nn.batches import Inputs, call, count, fitted_to, output_mask
from analogbnn.nn.examples import Examples
from analogbnn.nn.outputs import main_output
from analogbnn.stats.output_terms import Scales
from analogbnn.stats.tally import Terms
from analogbnn.tasks.task import Draws, Statistics, Task, random_signs
from crossbar.torch_modes import at_least_single
from devices.errors import InputError

NEIGHBOURS = 10
_QUERIES_AT_ONCE = 1024


@dataclass(frozen=True, eq=False, kw_only=True)
class Embeddings(Task):
    """The network gives a vector for each input. Vectors for each token are averaged over those that are no padding.
    Without an attention mask, a model's own `pooler_output` is taken if it has one.

    Targets are optional, and only a user's metrics see them.
    """

    predictive_measure = "cosine distance"
    predictive_margin = 0.01
    needs_targets = False

    def loss(self, network: nn.Module, batch: Examples, examples: int) -> torch.Tensor:
        raise InputError("embeddings have no likelihood to train on; give them stds with to_bayesian(relative_std=)")

    def fisher_probe(self, network: nn.Module, batch: Examples) -> torch.Tensor:
        vectors = self.draw(network, batch.inputs)["outputs"]
        return (vectors * random_signs(vectors)).sum()

    def draw(self, network: nn.Module, inputs: Inputs) -> dict[str, torch.Tensor]:
        output = call(network, inputs)
        mask = output_mask(inputs)
        if isinstance(output, Mapping):
            names = ["sentence_embedding", *["pooler_output"] * (mask is None), "last_hidden_state"]
            output = next((output[name] for name in names if output.get(name) is not None), output)
        vectors = at_least_single(main_output(output, count(inputs)))
        if vectors.ndim > 3:  # a map of (channels, rows, columns)
            vectors = vectors.flatten(2).mean(2)
        if vectors.ndim == 3:
            mask = None if mask is None else fitted_to(mask, vectors.shape)
            weights = mask if mask is not None and mask.shape == vectors.shape[:2] else torch.ones_like(vectors[..., 0])
            vectors = (vectors * weights[..., None]).sum(1) / weights.sum(1, keepdim=True).clamp_min(1)
        if vectors.ndim != 2 or vectors.shape[1] < 2:
            raise InputError(
                f"an embedding is a vector for each input, and the outputs have shape {tuple(vectors.shape)}"
            )
        return {"outputs": vectors}

    def floored(self, scales: Scales, draws: Draws) -> Scales:
        return scales.in_one_unit()

    def predictive_terms(self, reference: Draws, other: Draws, again: Draws) -> Terms:
        """1 - the cosine between a sample of each, less that between two of the reference's. Where the other's own
        samples agree better, half of that is added back, so that being quiet hides no bias."""
        ours, theirs, twin = (_directions(side["outputs"].astype(float)) for side in (reference, other, again))
        across, within_ours = (1 - (ours * each).sum(2).mean(1) for each in (theirs, twin))
        within_theirs = 1 - (theirs * np.roll(theirs, 1, axis=1)).sum(2).mean(1)
        return {"average": np.stack([across - within_ours, across - (within_ours + within_theirs) / 2], axis=1)}

    def statistics(self, draws: Draws, targets: np.ndarray) -> Statistics:
        return {"direction": _directions(draws["outputs"].mean(1))}

    def scores(self, statistics: Statistics) -> dict[str, float]:
        return {}

    def scores_beside(self, reference: Statistics, statistics: Statistics) -> dict[str, float]:
        """`neighbour_overlap` is the share of each example's 10 nearest others that it has in software too."""
        ours = reference["direction"]
        theirs = statistics["direction"]
        both = np.sort(np.concatenate([_neighbours(ours), _neighbours(theirs)], axis=1), axis=1)
        return {
            "cosine": float((ours * theirs).sum(1).mean()),
            "neighbour_overlap": float(2 * (both[:, 1:] == both[:, :-1]).sum() / both.size),
        }


def _directions(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-30)


def _neighbours(directions: np.ndarray) -> np.ndarray:
    """Among few examples it takes at most half of the others, since all of them would always overlap."""
    count = max(1, min(NEIGHBOURS, (len(directions) - 1) // 2))
    found = []
    for start in range(0, len(directions), _QUERIES_AT_ONCE):
        cosines = directions[start : start + _QUERIES_AT_ONCE] @ directions.T
        np.fill_diagonal(cosines[:, start:], -np.inf)
        found.append(np.argpartition(-cosines, count - 1, axis=1)[:, :count])
    return np.concatenate(found)
