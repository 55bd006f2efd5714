"""Uniform quantisation with clipping: q(v) = step clip(round(v / step), -top, top), with top = 2^(bits - 1) - 1."""

import math

import numba
import numpy as np
import torch

from crossbar.compiling import kernel, launch, threads_for


def largest_code(bits: int) -> int:
    return 2 ** (bits - 1) - 1


def to_codes(values: torch.Tensor, bound: torch.Tensor, bits: int) -> tuple[torch.Tensor, int]:
    """Round to 2^bits - 1 even steps over [-bound, bound], half to even, and count the values that are clipped.

    `bound` broadcasts against `values`. A code stands for code * bound / largest_code(bits).
    """
    top = largest_code(bits)
    codes = (values / (bound / top).clamp_min(torch.finfo(bound.dtype).tiny)).round_()
    return codes.clamp(-top, top), int(torch.count_nonzero(codes.abs() > top))


def straight_through(value: torch.Tensor, rounded: torch.Tensor) -> torch.Tensor:
    """`rounded`, with the gradient of `value`."""
    return rounded.detach() + (value - value.detach()) if value.requires_grad else rounded


def quantise(values: torch.Tensor, bound: torch.Tensor, bits: int) -> tuple[torch.Tensor, int]:
    """What the codes of (reads, columns) stand for, and the number that clipped. On the processor that is one pass."""
    if values.is_cuda:
        codes, clipped = to_codes(values, bound, bits)
        return codes.mul_(bound / largest_code(bits)), clipped
    given = values.contiguous().numpy()
    out = np.empty_like(given)
    arrays = out, given
    if not bound.ndim:  # as long rows, whatever the width
        width = math.gcd(given.size, 1024) if given.size % 64 == 0 else given.shape[1]
        arrays = out.reshape(-1, width), given.reshape(-1, width)
    top = given.dtype.type(largest_code(bits))
    steps = np.empty((bound.shape[:-1].numel(), arrays[0].shape[1]), given.dtype)
    np.divide(bound.numpy(), top, out=steps)
    return torch.from_numpy(out), launch(_quantise, threads_for(given.size), *arrays, steps, top)


@kernel
def _quantise(out: np.ndarray, values: np.ndarray, steps: np.ndarray, top: float) -> int:
    """`steps` has one row, or one for each read."""
    tiny = np.finfo(values.dtype).tiny
    clipped = 0
    for read in numba.prange(len(values)):
        own = steps[np.intp(read) % len(steps)]
        count = np.int32(0)
        for k in range(len(own)):
            code = np.rint(values[read, k] / max(own[k], tiny))
            count = np.int32(count + np.int32(abs(code) > top))
            out[read, k] = min(max(code, -top), top) * own[k]
        clipped += int(count)
    return clipped


def bit_planes(codes: torch.Tensor, bits: int) -> torch.Tensor:
    """(reads, rows) as (reads * (bits - 1), rows) of -1, 0 and 1: the magnitude's bits, lowest first, with the sign."""
    places = torch.arange(bits - 1, dtype=torch.int32, device=codes.device)
    return (((codes.abs().int()[:, None] >> places[:, None]) & 1) * codes.sign()[:, None]).flatten(0, 1)
