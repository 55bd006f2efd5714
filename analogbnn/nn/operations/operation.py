"""An operation, as software runs it and as the vectors that an array reads; those of dense layers and embeddings."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch.nn import functional

from crossbar.matrix_product import MANY_READS, product
from devices.errors import InputError


class Operation(ABC):
    """A weight of (outputs, ...) is `groups` matrices, each of (outputs / groups, inputs).

    A `transposed` operation's weight has the inputs on its first axis.
    """

    groups: int = 1
    transposed: bool = False

    @abstractmethod
    def check(self, x: torch.Tensor) -> None:
        """Raise ValueError if the layer cannot take x."""

    @abstractmethod
    def native(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor: ...

    @abstractmethod
    def vectors(self, x: torch.Tensor) -> Iterator[torch.Tensor]:
        """x as chunks of (examples, ..., groups * inputs), with one vector for each read."""

    @abstractmethod
    def assemble(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        """Lay out the results (examples, ..., outputs) of x's vectors as `native` would."""

    @abstractmethod
    def factors(self, rank: int) -> tuple["Operation", "Operation"]:
        """The two operations that this one becomes when each matrix is a product of this rank."""

    def add_bias(self, y: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return y + bias

    def sized(self, x: torch.Tensor, output_size: Sequence[int]) -> "Operation":
        raise InputError("only a transposed convolution takes an output_size")

    def matrices(self, weight: torch.Tensor) -> list[torch.Tensor]:
        """Each group's (outputs, inputs)."""
        return [matrix.T if self.transposed else matrix for matrix in weight.flatten(1).chunk(self.groups)]

    def stacked(self, weight: torch.Tensor) -> torch.Tensor:
        """As (groups, inputs, outputs)."""
        matrices = weight.reshape(self.groups, len(weight) // self.groups, -1)
        return matrices if self.transposed else matrices.mT

    def unstacked(self, matrices: torch.Tensor, size: torch.Size) -> torch.Tensor:
        return (matrices if self.transposed else matrices.mT).reshape(size)

    def through(self, x: torch.Tensor, read: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        results = [read(chunk) for chunk in self.vectors(x)]
        return self.assemble(x, torch.cat(results) if len(results) > 1 else results[0])


@dataclass(frozen=True)
class Dense(Operation):
    inputs: int
    transposed: bool = False

    def check(self, x: torch.Tensor) -> None:
        if x.shape[-1:] != (self.inputs,):
            raise InputError(f"expects inputs of shape (..., {self.inputs}), not {tuple(x.shape)}")

    def native(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        recorded = torch.is_grad_enabled() or torch.jit.is_tracing() or torch.compiler.is_compiling()
        if recorded or x.shape[:-1].numel() < MANY_READS or not x.is_cpu or torch.is_autocast_enabled("cpu"):
            return functional.linear(x, weight.T if self.transposed else weight)
        return product(x.flatten(0, -2), weight if self.transposed else weight.T).unflatten(0, x.shape[:-1])

    def vectors(self, x: torch.Tensor) -> Iterator[torch.Tensor]:
        yield torch.atleast_2d(x)

    def assemble(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return y[0] if x.ndim == 1 else y

    def factors(self, rank: int) -> tuple[Operation, Operation]:
        return self, Dense(rank, self.transposed)


@dataclass(frozen=True)
class Lookup(Operation):
    """An embedding. A read drives one row, so its vector is that row's number."""

    rows: int
    transposed = True

    def check(self, x: torch.Tensor) -> None:
        if x.dtype not in (torch.int32, torch.int64):
            raise InputError(f"expects indices of torch.int64 or torch.int32, not {x.dtype}")
        if x.numel() and not 0 <= x.min() <= x.max() < self.rows:
            raise InputError(f"expects indices from 0 to {self.rows - 1}, not {int(x.min())} to {int(x.max())}")

    def native(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return functional.embedding(x, weight)

    def vectors(self, x: torch.Tensor) -> Iterator[torch.Tensor]:
        yield x.reshape(-1, 1).long()

    def assemble(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return y.view(*x.shape, y.shape[1])

    def factors(self, rank: int) -> tuple[Operation, Operation]:
        return self, Dense(rank, transposed=True)
