"""Convolutions as matrix products: im2col, and col2im for transposed ones."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.nn import functional

from analogbnn.nn.operations.operation import Operation
from crossbar.compiling import gathered
from crossbar.torch_modes import full_precision
from devices.errors import InputError

_VALUES_A_CHUNK, _VALUES_ON_A_GPU = 1 << 20, 1 << 24


@dataclass(frozen=True, kw_only=True)
class Convolution(Operation):
    channels: int
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int = 1

    def check(self, x: torch.Tensor) -> None:
        axes = len(self.kernel)
        if x.ndim not in (axes + 1, axes + 2) or x.shape[-axes - 1] != self.channels:
            raise InputError(f"expects inputs of shape (batch, {self.channels}{', size' * axes}), not {tuple(x.shape)}")

    def add_bias(self, y: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return y + bias.view(-1, *[1] * len(self.kernel))

    @property
    def spans(self) -> list[int]:
        return [dilation * (size - 1) + 1 for size, dilation in zip(self.kernel, self.dilation, strict=True)]

    def _batch(self, x: torch.Tensor) -> torch.Tensor:
        return x if x.ndim == len(self.kernel) + 2 else x[None]


@dataclass(frozen=True, kw_only=True)
class Im2Col(Convolution):
    """A read is the patch under one output position. `padding` holds (before, after) for each spatial axis."""

    padding: tuple[tuple[int, int], ...]
    padding_mode: str = "zeros"

    def check(self, x: torch.Tensor) -> None:
        super().check(x)
        sizes = x.shape[-len(self.kernel) :]
        if any(n + sum(pad) < span for n, pad, span in zip(sizes, self.padding, self.spans, strict=True)):
            raise InputError(f"an input of shape {tuple(x.shape)} is smaller than the kernel")

    def native(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        convolve = (functional.conv1d, functional.conv2d, functional.conv3d)[len(self.kernel) - 1]
        if self.padding_mode == "zeros" and all(before == after for before, after in self.padding):
            return convolve(x, weight, None, self.stride, [pad for pad, _ in self.padding], self.dilation, self.groups)
        return convolve(self._padded(x), weight, None, self.stride, 0, self.dilation, self.groups)

    def vectors(self, x: torch.Tensor) -> Iterator[torch.Tensor]:
        batch = self._batch(x)
        values_each = math.prod(batch.shape[1:]) * math.prod(self.kernel) // math.prod(self.stride)
        for chunk in batch.split(max(1, (_VALUES_ON_A_GPU if x.is_cuda else _VALUES_A_CHUNK) // max(values_each, 1))):
            yield patches(self._padded(chunk), self.spans, self.stride, self.dilation)

    def assemble(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        y = y.movedim(-1, 1)
        # The result has the input's memory order, as torch's has; models call .view() on it.
        y = y if x.ndim == y.ndim > 3 and x.movedim(1, -1).is_contiguous() and not x.is_contiguous() else y.contiguous()
        return y if x.ndim == y.ndim else y[0]

    def factors(self, rank: int) -> tuple[Operation, Operation]:
        ones, none = (1,) * len(self.kernel), ((0, 0),) * len(self.kernel)
        return self, Im2Col(
            channels=rank * self.groups, kernel=ones, stride=ones, dilation=ones, groups=self.groups, padding=none
        )

    def _padded(self, x: torch.Tensor) -> torch.Tensor:
        amounts = [amount for pair in reversed(self.padding) for amount in pair]
        return functional.pad(x, amounts, "constant" if self.padding_mode == "zeros" else self.padding_mode)


@dataclass(frozen=True, kw_only=True)
class Col2Im(Convolution):
    """A transposed convolution. A read is one input position, and gives a patch; overlaps are added digitally."""

    padding: tuple[int, ...]
    output_padding: tuple[int, ...]
    transposed = True

    def native(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return self._spread(x, weight, self.groups)

    def vectors(self, x: torch.Tensor) -> Iterator[torch.Tensor]:
        yield self._batch(x).movedim(1, -1)

    def assemble(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        size = math.prod(self.kernel)
        channels = y.shape[-1] // size
        places = torch.eye(size, dtype=y.dtype, device=y.device).repeat(channels, 1).view(-1, 1, *self.kernel)
        with full_precision():
            y = self._spread(y.movedim(-1, 1).contiguous(), places, channels)
        return y if x.ndim == y.ndim else y[0]

    def factors(self, rank: int) -> tuple[Operation, Operation]:
        ones, zeros = (1,) * len(self.kernel), (0,) * len(self.kernel)
        first = replace(self, kernel=ones, stride=ones, dilation=ones, padding=zeros, output_padding=zeros)
        return first, replace(self, channels=rank * self.groups)

    def sized(self, x: torch.Tensor, output_size: Sequence[int]) -> Operation:
        axes = len(self.kernel)
        parts = zip(x.shape[-axes:], self.stride, self.padding, self.spans, strict=True)
        least = [(size - 1) * stride - 2 * padding + span for size, stride, padding, span in parts]
        extra = tuple(wanted - size for wanted, size in zip(output_size[-axes:], least, strict=False))
        if len(extra) < axes or not all(0 <= each < stride for each, stride in zip(extra, self.stride, strict=True)):
            raise InputError(f"an output_size of {tuple(output_size)} is out of reach; the least is {tuple(least)}")
        return replace(self, output_padding=extra)

    def _spread(self, x: torch.Tensor, weight: torch.Tensor, groups: int) -> torch.Tensor:
        spread = getattr(functional, f"conv_transpose{len(self.kernel)}d")
        return spread(x, weight, None, self.stride, self.padding, self.output_padding, groups, self.dilation)


def patches(x: torch.Tensor, spans: Sequence[int], stride: Sequence[int], dilation: Sequence[int]) -> torch.Tensor:
    """(examples, channels, *sizes) as (examples, *positions, channels x kernel)."""
    windows = x
    axes = len(spans)
    for axis, (span, step, gap) in enumerate(zip(spans, stride, dilation, strict=True)):
        windows = windows.unfold(2 + axis, span, step)[..., ::gap]
    windows = windows.movedim(1, 1 + axes)
    if x.is_cuda or x.requires_grad or x.dtype not in (torch.float32, torch.float64) or not x.numel():
        return windows.flatten(1 + axes)
    corners, offsets = (
        _places(windows.shape[part], windows.stride()[part]) for part in (slice(1 + axes), slice(1 + axes, None))
    )
    return gathered(x, corners, offsets).view(*windows.shape[: 1 + axes], -1)


def _places(sizes: Sequence[int], strides: Sequence[int]) -> np.ndarray:
    along = (np.arange(size, dtype=np.uintp) * stride for size, stride in zip(sizes, strides, strict=True))
    return functools.reduce(np.add.outer, along).ravel()
