"""From a table's cells to a model's targets."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch

from devices.errors import InputError


def class_numbers(labels: Sequence[str], names: Mapping[int, str]) -> torch.Tensor:
    """A label is one of the model's `names`, one of the synonyms in a name such as "tabby, tabby cat", or a number."""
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


def label_sets(cells: Sequence[str], names: Mapping[int, str]) -> torch.Tensor:
    """(rows, labels) of 0 and 1. A cell lists its labels, between commas, semicolons or bars, in brackets or not."""
    listed = [
        [each.strip(" '\"") for each in re.split(r"[,;|]", cell.strip("[]() ")) if each.strip()] for cell in cells
    ]
    if all(len(each) == len(names) and {*each} <= {"0", "1"} for each in listed) and len(names) > 2:
        return torch.tensor([[*map(int, each)] for each in listed])
    found = torch.zeros(len(cells), len(names), dtype=torch.int64)
    rows = [row for row, each in enumerate(listed) for _ in each]
    found[rows, class_numbers([label for each in listed for label in each], names).long()] = 1
    return found


def numbers(columns: Sequence[Sequence[str]]) -> torch.Tensor:
    """(rows, columns). Either decimal mark will do, but not one that could be separating thousands."""

    def number(cell: str) -> float:
        words = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
        if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell):
            raise InputError(f"the target {cell!r} could have a decimal comma or a separator of thousands; use a point")
        try:
            found = words[cell.casefold()] if cell.casefold() in words else float(cell.replace(",", "."))
        except ValueError:
            found = math.nan
        if not math.isfinite(found):
            raise InputError(f"the target {cell[:60]!r} is no number")
        return found

    return torch.tensor([[*map(number, column)] for column in columns]).T


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())
