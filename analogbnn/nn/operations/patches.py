"""Cutting a padded batch into a convolution's patches."""

import functools
from collections.abc import Sequence

import numba
import numpy as np
import torch

from crossbar.compiling import kernel, launch, threads_for


def patches(x: torch.Tensor, spans: Sequence[int], stride: Sequence[int], dilation: Sequence[int]) -> torch.Tensor:
    """(examples, channels, *sizes) as (examples, *positions, channels x kernel)."""
    windows = x
    axes = len(spans)
    for axis, (span, step, gap) in enumerate(zip(spans, stride, dilation, strict=True)):
        windows = windows.unfold(2 + axis, span, step)[..., ::gap]
    windows = windows.movedim(1, 1 + axes)
    if x.is_cuda or x.requires_grad or x.dtype not in (torch.float32, torch.float64) or not x.numel():
        return windows.flatten(1 + axes)
    # Torch copies such short runs several times as slowly.
    corners, offsets = (
        _places(windows.shape[part], windows.stride()[part]) for part in (slice(1 + axes), slice(1 + axes, None))
    )
    out, memory = x.new_empty(len(corners), len(offsets)), x.as_strided((int(corners[-1] + offsets[-1]) + 1,), (1,))
    launch(_gather, threads_for(out.numel()), out.numpy(), memory.numpy(), corners, offsets)
    return out.view(*windows.shape[: 1 + axes], -1)


def _places(sizes: Sequence[int], strides: Sequence[int]) -> np.ndarray:
    along = (np.arange(size, dtype=np.uintp) * stride for size, stride in zip(sizes, strides, strict=True))
    return functools.reduce(np.add.outer, along).ravel()


@kernel
def _gather(out: np.ndarray, memory: np.ndarray, corners: np.ndarray, offsets: np.ndarray) -> None:
    for patch in numba.prange(len(corners)):
        for k in range(len(offsets)):
            out[patch, k] = memory[corners[patch] + offsets[k]]
