"""From the names of a user's classes to a model's class numbers."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch

from devices.errors import InputError


def class_numbers(labels: Sequence[str], names: Mapping[int, str]) -> torch.Tensor:
    """A label is one of the model's `names`, one of the synonyms in a name such as "tabby, tabby cat", or a number."""
    if len(names) < 2:
        raise InputError("the model has one output, and so no classes; call analogbnn.study with a regression")
    whole, synonyms = defaultdict(set), defaultdict(set)
    for number, name in names.items():
        whole[_plain(name)].add(number)
        for synonym in name.split(","):
            synonyms[_plain(synonym)].add(number)

    def number_of(label: str) -> int:
        found = whole.get(_plain(label)) or synonyms.get(_plain(label)) or set()
        if len(found) == 1:
            return min(found)
        digits = re.fullmatch(r"(\d{1,9})([.,]0*)?([eE]\+?0+)?", label.strip())
        if not found and digits and int(digits[1]) in names:
            return int(digits[1])
        some = ", ".join([*names.values()][:5]) + (", ..." if len(names) > 5 else "")
        raise InputError(
            f"the label {label[:60]!r} is {'several' if found else 'none'} of the model's classes ({some}); "
            f"use those names, or numbers from 0 to {len(names) - 1}"
        )

    numbers = {label: number_of(label) for label in dict.fromkeys(labels)}
    return torch.tensor([numbers[label] for label in labels])


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())
