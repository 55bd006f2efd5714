"""Writing ChEMBL's molecules one SMILES token at a time, by BARNN around an LSTM."""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import nn

from analogbnn.display.content import Panel
from analogbnn.nn.examples import Examples
from analogbnn.report.study.task_panels import binned_chart, task_panels
from analogbnn.stats.divergences import VARIATION_MARGIN, variation_terms
from analogbnn.stats.tally import Terms
from analogbnn.studies.results import Study
from analogbnn.tasks.likelihoods import (
    binned,
    binned_calibration_error,
    mixture_nll,
)
from analogbnn.tasks.task import Draws, Statistics, Task
from analogbnn.training.loop import Training
from analogbnn.training.splits import Problem, Splits
from analogbnn.zoo.barnn.barnn import shared_variances, step_of
from analogbnn.zoo.barnn.forecast_models import FEATURES, Variant
from analogbnn.zoo.datasets.sources import Download, Source, locate, members
from analogbnn.zoo.model import Model
from analogbnn.zoo.model_options import Options
from devices.errors import InputError
from devices.extras import require

END, LONGEST = 0, 64
TOKENS = ["", "Cl", "Br", *"CNOSPFIcnosp()[]=#-+H123456789%0"]
_NUMBERS = {token: number for number, token in enumerate(TOKENS)}
_ADDRESS = (
    "https://raw.githubusercontent.com/molML/s4-for-de-novo-drug-design/"
    "d07ee4d929e17cb368317909365f82db8fe2dc46/datasets/chemblv31/"
)
_FILES = {
    "mini_train.zip": "e0948f18b64be6d530f0d5cdf5684b1e2a8d39ada5339fb4c07b4bdf33087133",
    "valid.zip": "7f4f8bbc392b2096f60a0dc5c33f9d0c7d02639feb2ec7fbfd298d9599bb1846",
}
SOURCE = Source(
    "smiles",
    "The molecules are from ChEMBL 31 (CC BY-SA 3.0), as prepared by Ozcelik et al. (2024).",
    {name: Download(_ADDRESS + name, f"sha256:{checksum}") for name, checksum in _FILES.items()},
)
_WRITTEN, _COMPARED = 1000, (4, 12, 20)
_CHOSEN = {"kl": 1e-4, "relative_std": 0.1}


def molecules(given: Path | None) -> list[tuple[str, list[str]]]:
    """The training file and the held-out file: the place of each, for messages, and its lines."""
    root = locate(SOURCE, given)
    found = []
    for name in _FILES:
        paths = sorted(root.glob(f"*{Path(name).stem}.*"))
        if not paths or (member := next(members(paths[0], lambda _: True), None)) is None:
            raise InputError(f"{root}: {name} is not there")
        found.append((member.place, member.content.decode("utf-8-sig", "replace").splitlines()))
    return found


def load_smiles(given: Path | None) -> Splits:
    """Molecules of fewer than 64 tokens. Of the held-out ones, the first 500 validate and the next 1,000 test."""
    (place, known), (other, held_out) = molecules(given)
    train, rest = (Examples(tokens, tokens) for tokens in (encoded(known, place), encoded(held_out[:3000], other)))
    return Splits(train, rest[:500], rest[500:1500], lengths=(train.inputs != END).sum(1))


def encoded(lines: Sequence[str], place: str) -> torch.Tensor:
    rows = []
    for number, line in enumerate(lines, start=1):
        tokens = re.findall("Cl|Br|.", line.strip())
        if strange := [token for token in tokens if token not in _NUMBERS]:
            raise InputError(f"{place}: line {number}: {strange[0]!r} is not in the vocabulary, {' '.join(TOKENS[1:])}")
        if 0 < len(tokens) < LONGEST:
            rows.append([_NUMBERS[token] for token in tokens] + [END] * (LONGEST - len(tokens)))
    return torch.tensor(rows, dtype=torch.int64).view(-1, LONGEST)


def text_of(tokens: torch.Tensor) -> list[str]:
    return ["".join(TOKENS[k] for k in row[: [*row, END].index(END)]) for row in tokens.tolist()]


def leaves_a_ring_open(molecule: str) -> bool:
    labels = re.findall(r"%\d\d|\d", re.sub(r"\[[^\]]*\]", "", molecule))
    return any(labels.count(label) % 2 for label in labels)


def quality(generated: Sequence[str], known: Sequence[str]) -> dict[str, float]:
    """Validity and ring-closure errors are shares of all, uniqueness of the valid, and novelty of the unique."""
    require("rdkit", "judging molecules")
    from rdkit import Chem, rdBase

    def canonical(texts: Sequence[str]) -> list[str]:
        with rdBase.BlockLogs():
            return [Chem.MolToSmiles(molecule) for text in texts if text and (molecule := Chem.MolFromSmiles(text))]

    valid = canonical(generated)
    unique = {*valid}
    sizes = {_atoms(text) for text in valid}
    novel = unique - {*canonical([text for text in known if _atoms(text) in sizes])}
    return {
        "validity": len(valid) / len(generated),
        "uniqueness": len(unique) / max(len(valid), 1),
        "novelty": len(novel) / max(len(unique), 1),
        "ring_closure_errors": sum(map(leaves_a_ring_open, generated)) / len(generated),
    }


def _atoms(molecule: str) -> str:
    """The same for every way of writing a molecule, so that few known ones need to be parsed."""
    return "".join(sorted(re.sub("[^A-GI-Z]", "", molecule.upper())))


class Writer(nn.Module):
    """Around a `step` that takes (token, memory) and gives (logits, memory). END also stands before the first token."""

    def __init__(self, step: nn.Module) -> None:
        super().__init__()
        self.step = step

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """Each token's logits, given the true ones before it."""
        return torch.stack([logits for logits, _ in self.steps(tokens)], dim=1)

    def steps(self, tokens: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        memory = None
        for previous in nn.functional.pad(tokens, (1, 0), value=END).T[
            : max(_COMPARED[-1], int((tokens != END).sum(1).max())) + 1
        ]:
            (logits, memory), divergence = step_of(self.step, previous, memory)
            yield logits, divergence

    def write(self, count: int) -> torch.Tensor:
        tokens = [torch.full((count,), END, device=next(self.parameters()).device)]
        memory = None
        for _ in range(LONGEST):
            logits, memory = self.step(tokens[-1], memory)
            tokens.append(torch.multinomial(logits.softmax(1), 1)[:, 0])
        return torch.stack(tokens[1:], dim=1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Molecules(Task):
    """For a `Writer`. The outputs that are compared are the centred logits at three places of a known molecule."""

    kl_weight: float = 1.0
    predictive_measure = "total variation"
    predictive_margin = VARIATION_MARGIN

    def loss(self, network: Any, batch: Examples, examples: int) -> torch.Tensor:
        with shared_variances(network):
            logits, divergences = (torch.stack(each, dim=1) for each in zip(*network.steps(batch.inputs), strict=True))
        wanted, counted = _wanted(batch.inputs, logits)
        each = nn.functional.cross_entropy(logits.mT, wanted, reduction="none") + self.kl_weight * divergences
        return (each * counted).sum(1)

    def draw(self, network: nn.Module, inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        logits = network(inputs)
        wanted, counted = _wanted(inputs, logits)
        stated, best = logits.softmax(2).max(2)
        compared = logits[:, _COMPARED]
        return {
            "outputs": (compared - compared.mean(2, keepdim=True)).flatten(1),
            "log_likelihood": (logits.log_softmax(2).gather(2, wanted[..., None])[..., 0] * counted).sum(1),
            "binned": binned(stated, best == wanted, counted),
        }

    def predictive_terms(self, reference: Draws, other: Draws, again: Draws) -> Terms:
        def by_place(logits: np.ndarray) -> np.ndarray:
            return special.softmax(logits.reshape(*logits.shape[:2], len(_COMPARED), -1), axis=3)

        return variation_terms(*(by_place(draws["outputs"].astype(float)) for draws in (reference, other, again)))

    def statistics(self, draws: Draws, targets: np.ndarray) -> Statistics:
        return {"nll": mixture_nll(draws["log_likelihood"]), "binned": draws["binned"].mean(1)}

    def scores(self, statistics: Statistics) -> dict[str, float]:
        counts, _, right = statistics["binned"].sum((0, 2), dtype=float)
        return {
            "accuracy": right / counts,
            "nll": statistics["nll"].sum() / counts,
            "calibration_error": binned_calibration_error(statistics["binned"]),
        }

    def generation(self, network: Any, known: Examples | None) -> dict[str, float | str]:
        written = text_of(network.write(_WRITTEN))
        try:
            return {**quality(written, text_of(known.inputs) if known else []), "an example": written[0]}
        except InputError as missing:  # the rest of the run stands without these figures
            warnings.warn(str(missing), stacklevel=2)
            return {"validity": str(missing), "an example": written[0]}


def _wanted(tokens: torch.Tensor, logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The tokens, and which of them count: up to the first END."""
    places = torch.arange(logits.shape[1], device=tokens.device)
    return tokens[:, : len(places)], places <= (tokens != END).sum(1, keepdim=True)


class _NextToken(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.tokens, self.lstm, self.head = (
            nn.Embedding(len(TOKENS), 16),
            nn.LSTMCell(16, width),
            nn.Linear(width, len(TOKENS)),
        )

    def forward(self, token: torch.Tensor, memory: Any) -> tuple[torch.Tensor, Any]:
        memory = self.lstm(self.tokens(token), memory)
        return self.head(memory[0]), memory


def make(name: str, options: Options) -> Model:
    """BARNN around an LSTM that writes molecules."""
    variant = Variant.model_validate(_CHOSEN | options.settings())
    width, epochs = (1024, 20) if variant.large else (256, 10)
    return Model(
        name=name,
        description=f"BARNN around an LSTM of {width} units that writes SMILES, on molecules from ChEMBL 31.",
        load=lambda given: Problem(Molecules(kl_weight=variant.kl), load_smiles(given)),
        build=lambda: Writer(variant.around(_NextToken(width), nn.Embedding(len(TOKENS), FEATURES))),
        training=Training(epochs=epochs, learning_rate=2.5 / width, kl_weight=0),
        initial_std=0.0,
        prior_std=1.0,
    )


@task_panels.register
def _molecules(task: Molecules, result: Study) -> list[Panel]:
    text = "Of the next token under one weight draw. The scores above are for one token too."
    return [Panel("Calibration", text, [binned_chart(result, "confidence", "accuracy")])]
