"""What the digital host does around an array: it changes the inputs' basis, and copies rows, columns and reads."""

from functools import lru_cache

import torch
from scipy import linalg
from torch import nn

from crossbar.tile import Moments
from devices.errors import InputError

ROTATION_BLOCK = 64


class Encoding(nn.Module):
    """Row k is driven with entry `sources[k]` of rotate((x - centre) scale). An output is the mean over its
    `column_copies`, which lie side by side, and over `reads` reads. The centre's product is added after it, elsewhere.
    """

    centre: torch.Tensor
    scale: torch.Tensor
    sources: torch.Tensor
    counts: torch.Tensor

    def __init__(
        self,
        centre: torch.Tensor,
        scale: torch.Tensor,
        sources: torch.Tensor,
        rotates: bool,
        column_copies: int,
        reads: int,
    ) -> None:
        super().__init__()
        self.rotates, self.column_copies, self.reads = rotates, column_copies, reads
        self.register_buffer("centre", centre)
        self.register_buffer("scale", scale)
        self.register_buffer("sources", sources)
        self.register_buffer("counts", torch.tensor([rotates, column_copies, reads]))

    @classmethod
    def plain(cls, inputs: int, like: torch.Tensor, column_copies: int = 1, reads: int = 1) -> "Encoding":
        """That leaves the inputs as they are."""
        return cls(like.new_zeros(inputs), like.new_ones(inputs), torch.arange(inputs), False, column_copies, reads)

    @classmethod
    def of_state(cls, state: dict[str, torch.Tensor], prefix: str) -> "Encoding":
        centre, scale, sources, counts = (
            state[prefix + name].clone() for name in ("centre", "scale", "sources", "counts")
        )
        fits = centre.shape == scale.shape and counts.shape == (3,) and centre.ndim == sources.ndim == 1
        if not (fits and counts[1:].min() >= 1 and torch.equal(sources.unique().cpu(), torch.arange(len(scale)))):
            raise InputError(f"{prefix[:-1]} is damaged")
        rotates, column_copies, reads = counts.tolist()
        return cls(centre, scale, sources, bool(rotates), column_copies, reads)

    @property
    def changes_inputs(self) -> bool:
        return bool(self.centre.any() or (self.scale.abs() != 1).any())

    def in_basis(self, x: torch.Tensor) -> torch.Tensor:
        """Of (reads, inputs), before any is copied."""
        x = (x - self.centre).mul_(self.scale)
        return rotated(x) if self.rotates else x

    def weights_in_basis(self, weights: torch.Tensor) -> torch.Tensor:
        """Of (inputs, outputs), so that they give the same product."""
        weights = weights / self.scale[:, None]
        return rotated(weights.T).T if self.rotates else weights

    def rows(self, x: torch.Tensor) -> torch.Tensor:
        """From (reads, inputs) to (reads, rows)."""
        x = self.in_basis(x)
        return x if len(self.sources) == len(self.scale) else x.index_select(1, self.sources)

    def outputs(self, y: torch.Tensor) -> torch.Tensor:
        """From (reads, columns) to (reads, outputs)."""
        return y if self.column_copies == 1 else y.unflatten(1, (-1, self.column_copies)).mean(2)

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
        shares = weights / self.sources.bincount()[:, None]
        return shares[self.sources].repeat_interleave(self.column_copies, dim=1)

    def decoded_mean(self, mean: torch.Tensor) -> torch.Tensor:
        """The weights of (inputs, outputs) that those of (rows, columns) stand for."""
        mean = self.gathered(mean)
        return (rotated(mean.T).T if self.rotates else mean) * self.scale[:, None]

    def decoded_variance(self, variance: torch.Tensor) -> torch.Tensor:
        """A rotation spreads each row's noise evenly over its block."""
        variance = self.gathered(variance) / (self.column_copies * self.reads)
        if self.rotates:
            variance = torch.cat([block.mean(0).expand_as(block) for block in variance.split(_blocks(len(variance)))])
        return variance * self.scale[:, None] ** 2


def rotated(x: torch.Tensor) -> torch.Tensor:
    """By orthonormal Hadamard matrices along the last axis, in blocks of 64, and smaller ones for what is left. It is
    its own inverse."""
    whole = x.shape[1] // ROTATION_BLOCK * ROTATION_BLOCK
    first = (x[:, :whole].reshape(-1, ROTATION_BLOCK) @ _hadamard(ROTATION_BLOCK).to(x)).view(len(x), whole)
    rest = [part @ _hadamard(part.shape[1]).to(x) for part in x[:, whole:].split(_blocks(x.shape[1] - whole), 1)]
    return torch.cat([first, *rest], dim=1) if rest else first


def _blocks(size: int) -> list[int]:
    powers = [1 << bit for bit in reversed(range(ROTATION_BLOCK.bit_length() - 1))]
    return [ROTATION_BLOCK] * (size // ROTATION_BLOCK) + [power for power in powers if size & power]


@lru_cache
def _hadamard(size: int) -> torch.Tensor:
    with torch.inference_mode(False):
        return torch.from_numpy(linalg.hadamard(size) / size**0.5)
