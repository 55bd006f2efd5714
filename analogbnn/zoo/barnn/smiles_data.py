"""Molecules from ChEMBL, as SMILES strings of tokens."""

import re
from collections.abc import Sequence
from pathlib import Path

import torch

from analogbnn.nn.examples import Examples
from analogbnn.training.splits import Splits
from analogbnn.zoo.datasets.archives import members
from analogbnn.zoo.datasets.sources import Download, Source, locate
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
