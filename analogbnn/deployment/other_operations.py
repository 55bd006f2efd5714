"""Counting what a network computes between its layers, from the operators that torch runs."""

from collections import Counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

ACTIVATIONS, NORMALISATION, ATTENTION = KINDS = "activations", "normalisation", "attention"
_OF_A_NORM = 4  # for each value: its mean, its square, its division and its gain
_OF_A_SOFTMAX = 4  # the largest, an exponential from a table, a sum and a division
_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "dot"}
_REDUCTIONS = "mean", "sum", "amax", "amin", "max", "min", "var", "std"
_NO_ARITHMETIC = {"clone", "copy", "_to_copy", "masked_fill", "isfinite", "isnan", "isinf"}


class OperationCounter(TorchDispatchMode):
    """`counts` holds multiply-adds by kind. An activation function is one, as a table with interpolation takes. Nothing
    is counted while `depth` says that a layer is running."""

    def __init__(self) -> None:
        super().__init__()
        self.counts = Counter[str]()
        self.depth = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        output = result[0] if isinstance(result, tuple | list) and result else result
        if not self.depth and isinstance(output, torch.Tensor) and output.is_floating_point():
            kind, count = _operations(func, args, output)
            self.counts[kind] += count
        return result


def _operations(func: Any, args: tuple, output: torch.Tensor) -> tuple[str, int]:
    name = func.overloadpacket.__name__.removesuffix("_")
    if "scaled_dot_product" in name:
        query, key, value = args[:3]
        scores = query.shape[:-1].numel() * key.shape[-2]
        return ATTENTION, scores * (query.shape[-1] + value.shape[-1] + _OF_A_SOFTMAX)
    if name in _PRODUCTS:
        return ATTENTION, 0 if _is_identity(args[-1]) else output.numel() * args[-2].shape[-1]
    if "batch_norm" in name:
        return NORMALISATION, output.numel()
    if name.endswith(("layer_norm", "group_norm", "rms_norm")):
        return NORMALISATION, _OF_A_NORM * output.numel()
    if "softmax" in name:
        return ACTIVATIONS, _OF_A_SOFTMAX * output.numel()
    if name in _REDUCTIONS or "pool" in name:
        return ACTIVATIONS, args[0].numel()
    return ACTIVATIONS, output.numel() * (torch.Tag.pointwise in func.tags and name not in _NO_ARITHMETIC)


def _is_identity(matrices: torch.Tensor) -> bool:
    """As a converted attention passes to torch's, in the place of the projections that its layers have done."""
    is_square = matrices.ndim > 1 and matrices.shape[-1] == matrices.shape[-2] > 1
    if not (is_square and (matrices.diagonal(dim1=-2, dim2=-1) == 1).all()):
        return False
    return bool(matrices.count_nonzero() == matrices.shape[:-1].numel())
