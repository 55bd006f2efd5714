"""A parameter that packs the weights of several layers."""

from typing import Any

import torch
from torch import nn


def parts_of(packed: Any, count: int | None = None) -> tuple[nn.Parameter, ...]:
    """`count` equal parts along its first axis, or else each entry of that axis. They are made once, so that ties hold,
    and each one's `part_of` says where it came from."""
    if not hasattr(packed, "parts"):
        pieces = packed.detach().chunk(count) if count else packed.detach().unbind()
        packed.parts = tuple(
            nn.Parameter(each.clone() if packed.requires_grad else each, packed.requires_grad) for each in pieces
        )
        for number, part in enumerate(packed.parts):
            part.part_of = packed, number
    return packed.parts


def same_part(values: torch.Tensor, part: Any) -> torch.Tensor:
    """Of values that have the packed parameter's shape."""
    return values.reshape(-1, *part.shape)[part.part_of[1]]
