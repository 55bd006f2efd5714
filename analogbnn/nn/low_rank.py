"""A low-rank layer, W = A B^T: the layer B, then the layer A."""

from collections.abc import Sequence

import torch
from torch import nn

from analogbnn.nn.layer import Layer, Weighted
from analogbnn.nn.mean_field import MeanFieldMap
from analogbnn.nn.operations.operation import Operation
from analogbnn.nn.posterior import Posterior
from devices.errors import InputError


class LowRankLayer(Weighted):
    """`operation` and `size` are those of the whole layer. `energies` holds the squared singular values of the matrix
    that it started from, and is empty after a fresh start. Factors that hardware-aware training has `quantised` are
    not balanced again."""

    quantised = False

    def __init__(self, first: Layer, second: Layer, whole: Layer, rank: int, energies: list[float]) -> None:
        super().__init__()
        self.B, self.A, self.rank, self.energies = first, second, rank, energies
        self.operation, self.size, self.label = whole.operation, whole.size, whole.label
        self.stand_for(whole.origin, {k: getattr(whole, k) for k in whole.constants if not hasattr(self, k)})

    def forward(self, input: torch.Tensor, output_size: Sequence[int] | None = None) -> torch.Tensor:
        return self.A(self.B(input), output_size)

    @property
    def bias(self) -> nn.Parameter | None:
        return self.A.bias

    def mean_weight(self) -> torch.Tensor:
        return self._product(self.A.mean_weight(), self.B.mean_weight())

    def merged(self) -> Layer:
        """The full-rank layer whose independent weights have the same means and variances."""
        first, second = posterior_of(self.B), posterior_of(self.A)
        (a, u), (b, v) = (
            (each.mean.detach().to(each.std.dtype), each.std.detach().square()) for each in (second, first)
        )
        std = (self._product(u, b.square() + v) + self._product(a.square(), v)).sqrt()
        posterior = Posterior(nn.Parameter(self._product(a, b).to(first.mean.dtype)), std, first.prior_std)
        layer = Layer(self.operation, MeanFieldMap(posterior, 0), self.bias, self.label, self.size)
        layer.stand_for(self.origin, self.constants)
        return layer

    def balance(self) -> None:
        """Scale each column of A by c and of B by 1 / c, so that their largest entries are equal.

        W's distribution is the same, and neither array wastes its range. The factors get new memory.
        """
        if self.quantised:
            return
        left, right = map(posterior_of, (self.B, self.A) if self.operation.transposed else (self.A, self.B))
        groups, rank = self.operation.groups, self.rank
        layouts = (left, (groups, -1, rank), 1), (right, (groups, rank, -1), 2)
        of_left, of_right = (
            torch.hypot(each.mean, each.std).detach().reshape(view).amax(axis) for each, view, axis in layouts
        )
        factor = torch.where((of_left > 0) & (of_right > 0), of_right / of_left, 1).sqrt()
        for (each, view, axis), scale in zip(layouts, (factor, 1 / factor), strict=True):
            scale = scale.unsqueeze(axis)
            each.mean.data = (each.mean.data.reshape(view) * scale).view_as(each.mean).to(each.mean.dtype)
            each.log_std.data = (each.log_std.data.reshape(view) + scale.log()).view_as(each.mean)

    def _product(self, of_a: torch.Tensor, of_b: torch.Tensor) -> torch.Tensor:
        left, right = (of_b, of_a) if self.operation.transposed else (of_a, of_b)
        groups = self.operation.groups
        return (left.reshape(groups, -1, self.rank) @ right.reshape(groups, self.rank, -1)).view(self.size)


def posterior_of(layer: nn.Module) -> Posterior:
    if not isinstance(layer, Layer) or not isinstance(layer.map, MeanFieldMap):
        raise InputError(
            f"expected a Bayesian layer in software, not {getattr(layer, 'label', type(layer).__name__)!r}"
        )
    return layer.map.posterior


def weight_covariance(layer: nn.Module, rows: Sequence[int], columns: Sequence[int]) -> torch.Tensor:
    """The covariance matrix of the weights W[rows[k], columns[k]] of a layer's (outputs, inputs) matrix.

    With the factors' means a, b and variances u, v, Cov(W_ij, W_kl) is the sum over t of
    [i = k] u_it b_jt b_lt + [j = l] v_jt a_it a_kt + [i = k][j = l] u_it v_jt.
    """
    parts = (layer.B, layer.A) if isinstance(layer, LowRankLayer) else (layer, layer)
    (b, v), (a, u) = (_moments(part) for part in parts)
    i, j = torch.as_tensor(rows), torch.as_tensor(columns)
    outputs = a.shape[0] * a.shape[1]
    inputs = b.shape[2]
    whole = not (i.is_floating_point() or j.is_floating_point()) and i.ndim == 1 and i.shape == j.shape
    if not whole or not ((i >= 0) & (i < outputs) & (j >= 0) & (j < inputs)).all():
        raise InputError(f"rows and columns must be equally long lists of indices into {outputs} x {inputs}")
    group, row = i // a.shape[1], i % a.shape[1]
    same_row = i[:, None] == i
    same_column = (j[:, None] == j) & (group[:, None] == group)
    if not isinstance(layer, LowRankLayer):
        return same_row * same_column * u[group, row, j]
    a = a[group, row]
    u = u[group, row]
    b = b[group, :, j]
    v = v[group, :, j]
    return same_row * ((u * b) @ b.T) + same_column * ((v * a) @ a.T) + same_row * same_column * (u @ v.T)


def _moments(layer: nn.Module) -> tuple[torch.Tensor, torch.Tensor]:
    """Means and variances, as (groups, outputs, inputs)."""
    mean, std = posterior_of(layer).moments()
    operation = layer.operation
    assert isinstance(operation, Operation)
    return torch.stack(operation.matrices(mean.detach())).cpu(), torch.stack(
        operation.matrices(std.detach())
    ).cpu().square()
