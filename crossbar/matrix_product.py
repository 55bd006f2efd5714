"""The plain matrix product. Torch gives it to MKL, which on AMD's processors leaves AVX-512 unused, and takes twice as
long as oneDNN does. The operator is the one that torch.compile calls."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode

MANY_READS = 128  # fewer do not pay for rearranging a layer's matrix
_FEWEST_COLUMNS, _LEAST_WORK = 16, 1 << 20
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def product(x: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
    """x @ matrix, with no gradient."""
    if _suits_onednn(x, matrix):
        return torch.ops.mkldnn._linear_pointwise(x, matrix.T, None, "none", [], "")
    return x @ matrix


class RecordedProduct(torch.autograd.Function):
    """x @ matrix, with a gradient by x alone."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(matrix)
        return product(x, matrix)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        (matrix,) = context.saved_tensors
        return product(gradients[0], matrix.T), None


class QuickDenseLayers(TorchFunctionMode):
    """Within it, a network's own dense layers take `product` too, where no gradient is recorded."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        parts = None if kwargs or torch.is_grad_enabled() else _dense_layer(func, args)
        if parts is None:
            return func(*args, **(kwargs or {}))
        x, matrix, bias = parts
        y = product(x.flatten(0, -2), matrix).unflatten(0, x.shape[:-1])
        return y if bias is None else y.add_(bias)


def _dense_layer(func: Callable[..., Any], args: tuple) -> tuple[torch.Tensor, torch.Tensor, Any] | None:
    """The inputs, matrix and bias of a call that is a large dense layer's. GPT-2's layers call `addmm`."""
    if func not in (torch.nn.functional.linear, torch.addmm) or len(args) != 3:
        return None
    bias, x, matrix = args if func is torch.addmm else (args[2], *args[:2])
    are_plain = all(type(each) in (torch.Tensor, torch.nn.Parameter) for each in (x, matrix))
    if not are_plain or x.is_nested or x.layout != torch.strided or matrix.layout != torch.strided or matrix.ndim != 2:
        return None
    matrix = matrix if func is torch.addmm else matrix.T
    fits = x.shape[:-1].numel() >= MANY_READS and x.shape[-1] == len(matrix) and not torch.is_autocast_enabled("cpu")
    return (x, matrix, bias) if fits and _suits_onednn(x, matrix) else None


def _suits_onednn(x: torch.Tensor, matrix: torch.Tensor) -> bool:
    is_large = matrix.shape[1] >= _FEWEST_COLUMNS and x.numel() * matrix.shape[1] >= _LEAST_WORK
    is_float = x.dtype == matrix.dtype == torch.float32
    return _HAS_ONEDNN and is_large and is_float and x.is_cpu and not _is_transformed(x, matrix)


def _is_transformed(*tensors: torch.Tensor) -> bool:
    """By a compiler, by `torch.func` or for a forward derivative, none of which that operator supports."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active():
        return True
    return any(forward_ad.unpack_dual(each).tangent is not None for each in tensors)
