"""What the digital host does around an array: it changes the inputs' basis, and copies rows, columns and reads."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import torch
from scipy import linalg

from crossbar.compiling import gathered
from crossbar.matrix_product import product
from crossbar.tile import Moments

ROTATION_BLOCK = 64


@dataclass(frozen=True)
class Wiring:
    """One row of tiles' inputs: input `first + k` drives `copies[k]` neighbouring rows."""

    first: int
    copies: tuple[int, ...]

    @property
    def inputs(self) -> slice:
        return slice(self.first, self.first + len(self.copies))

    @cached_property
    def has_spares(self) -> bool:
        return max(self.copies) > 1

    @cached_property
    def _sources(self) -> np.ndarray:
        return np.arange(len(self.copies), dtype=np.uintp).repeat(self.copies)

    def on_rows(self, x: torch.Tensor) -> torch.Tensor:
        """From (reads, inputs) to (reads, rows)."""
        if not self.has_spares:
            return x
        x = x.contiguous()
        return gathered(x, np.arange(0, x.numel(), x.shape[1], dtype=np.uintp), self._sources)

    def on_inputs(self, x: torch.Tensor) -> torch.Tensor:
        """The other way."""
        return x[:, np.cumsum(self.copies) - 1] if self.has_spares else x

    def summed(self, cells: torch.Tensor) -> torch.Tensor:
        """From (rows, columns) to (inputs, columns)."""
        if not self.has_spares:
            return cells
        sources = torch.from_numpy(self._sources.astype(int))
        return cells.new_zeros(len(self.copies), cells.shape[1]).index_add_(0, sources, cells)


@dataclass(frozen=True, eq=False)
class Encoding:
    """Row k is driven with entry `sources[k]` of rotate((x - centre) scale). An output is the mean over its
    `column_copies`, which lie side by side, and over `reads` reads. The centre's product is in the program's bias."""

    centre: torch.Tensor
    scale: torch.Tensor
    sources: torch.Tensor
    rotates: bool = False
    column_copies: int = 1
    reads: int = 1

    @classmethod
    def plain(cls, inputs: int, like: torch.Tensor) -> "Encoding":
        """That leaves the inputs as they are."""
        return cls(like.new_zeros(inputs), like.new_ones(inputs), torch.arange(inputs, device=like.device))

    def to(self, like: torch.Tensor) -> "Encoding":
        sources = self.sources.to(like.device)
        return replace(self, centre=self.centre.to(like), scale=self.scale.to(like), sources=sources)

    @cached_property
    def centres(self) -> bool:
        return bool(self.centre.any())

    @cached_property
    def scales(self) -> bool:
        return bool((self.scale != 1).any())

    @property
    def copies_rows(self) -> bool:
        return len(self.sources) > len(self.scale)

    @property
    def changes_inputs(self) -> bool:
        """By more than their signs."""
        return self.centres or bool((self.scale.abs() != 1).any())

    def in_basis(self, x: torch.Tensor) -> torch.Tensor:
        """Of (reads, inputs), before any is copied."""
        if self.centres or self.scales:
            x = (x - self.centre).mul_(self.scale)
        return rotated(x) if self.rotates else x

    def weights_in_basis(self, weights: torch.Tensor) -> torch.Tensor:
        """Of (inputs, outputs), so that they give the same product."""
        if self.scales:
            weights = weights / self.scale[:, None]
        return rotated(weights.T).T if self.rotates else weights

    def rows(self, x: torch.Tensor) -> torch.Tensor:
        """From (reads, inputs) to (reads, rows)."""
        return self.on_rows(self.in_basis(x))

    def on_rows(self, x: torch.Tensor) -> torch.Tensor:
        """Of inputs that are in its basis."""
        return x.index_select(1, self.sources) if self.copies_rows else x

    def wiring(self, rows: slice) -> Wiring:
        sources = self.sources[rows]
        return Wiring(int(sources[0]), tuple((sources - sources[0]).bincount().tolist()))

    def outputs(self, y: torch.Tensor) -> torch.Tensor:
        """From (reads, columns) to (reads, outputs)."""
        if (copies := self.column_copies) == 1:
            return y
        return y.unflatten(1, (-1, copies)) @ y.new_full((copies,), 1 / copies)  # a mean takes five times as long

    def output_moments(self, y: Moments, shared: torch.Tensor | float = 0.0) -> Moments:
        """Likewise, and over the reads. Copies of a column have the `shared` part of their fixed variance in common."""
        fixed = self.outputs((y.fixed - shared) / self.column_copies + shared)
        return Moments(self.outputs(y.mean), fixed, self.outputs(y.fresh) / (self.column_copies * self.reads))

    def gathered(self, weights: torch.Tensor) -> torch.Tensor:
        """From (rows, columns) to the (inputs, outputs) in its basis that they amount to."""
        weights = self.outputs(weights)
        return weights.new_zeros(len(self.scale), weights.shape[1]).index_add_(0, self.sources, weights)

    def spread(self, weights: torch.Tensor) -> torch.Tensor:
        """The other way, with an equal share for each copy of a row."""
        if self.copies_rows:
            weights = (weights / self.sources.bincount()[:, None])[self.sources]
        return weights if self.column_copies == 1 else weights.repeat_interleave(self.column_copies, dim=1)

    def decoded_mean(self, mean: torch.Tensor) -> torch.Tensor:
        """The weights of (inputs, outputs) that those of (rows, columns) stand for."""
        mean = self.gathered(mean)
        return (rotated(mean.T).T if self.rotates else mean) * self.scale[:, None]

    def decoded_variance(self, variance: torch.Tensor) -> torch.Tensor:
        """A rotation spreads each row's noise evenly over its block."""
        variance = self.gathered(variance) / (self.column_copies * self.reads)
        if self.rotates:
            variance = torch.cat(
                [block.mean(0).expand_as(block) for block in variance.split(rotation_blocks(len(variance)))]
            )
        return variance * self.scale[:, None] ** 2


def rotated(x: torch.Tensor) -> torch.Tensor:
    """By orthonormal Hadamard matrices along the last axis, in blocks of 64, and smaller ones for what is left. It is
    its own inverse."""
    parts = []
    whole = x.shape[1] // ROTATION_BLOCK * ROTATION_BLOCK
    if whole:
        blocks = x[:, :whole].reshape(-1, ROTATION_BLOCK)
        multiply = torch.matmul if x.requires_grad else product
        parts.append(multiply(blocks, _hadamard(ROTATION_BLOCK).to(x)).view(-1, whole))
    if rest := rotation_blocks(x.shape[1] - whole):
        parts += [part @ _hadamard(size).to(x) for size, part in zip(rest, x[:, whole:].split(rest, 1), strict=True)]
    return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]


def rotation_blocks(size: int) -> list[int]:
    powers = [1 << bit for bit in reversed(range(ROTATION_BLOCK.bit_length() - 1))]
    return [ROTATION_BLOCK] * (size // ROTATION_BLOCK) + [power for power in powers if size & power]


@lru_cache
def _hadamard(size: int) -> torch.Tensor:
    with torch.inference_mode(False):
        return torch.from_numpy(linalg.hadamard(size) / size**0.5)
