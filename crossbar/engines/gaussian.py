"""The Gaussian engine: y_j ~ N(sum_i x_i mean_ij, sum_i x_i^2 std_ij^2). It assumes that shape does not matter."""

import warnings

import torch

from crossbar.cells import Cells
from crossbar.engines.draws import GAUSSIAN, draws
from crossbar.engines.engine import Engine
from crossbar.engines.sums import Variances, add_noise
from crossbar.layouts.encoding import Wiring
from crossbar.matrix_product import product
from crossbar.programming.spec import Spec
from crossbar.streams import derive
from devices.errors import InputError


class GaussianEngine(Engine):
    name, draws_shape = "gaussian", False

    @classmethod
    def check(cls, spec: Spec) -> None:
        problem = "with a read_interval each cell keeps its own noise, which the gaussian engine cannot do"
        if spec.memory and (spec.device.correlation or spec.hardware.correlation_time):
            raise InputError(problem)
        if spec.memory:
            warnings.warn(f"{problem}, so its reads are independent", stacklevel=2)

    def product(self, x: torch.Tensor, cells: Cells, rows: slice, key: int, first_read: int) -> torch.Tensor:
        variances = cells.kept(Variances.of, rows)
        return _drawn(x, cells.mean[rows], variances.relative, variances.column_std, (key, first_read, rows.start))

    def product_of_inputs(
        self, x: torch.Tensor, wiring: Wiring, cells: Cells, rows: slice, key: int, first_read: int
    ) -> torch.Tensor:
        """An input's cells add up to one Gaussian, so spare rows add nothing to the products."""
        mean = cells.kept(Cells.means_by_input, rows, wiring)
        return _drawn(x, mean, *cells.kept(_variances_by_input, rows, wiring), (key, first_read, rows.start))

    def look_up(self, rows: torch.Tensor, cells: Cells, key: int, first_read: int) -> torch.Tensor:
        mean = cells.mean[rows]
        std = cells.variance(rows).sqrt()
        noise = draws(GAUSSIAN, len(rows), mean.shape[1], derive(key, "plane", 0), first_read, 0, mean.device)
        return mean.addcmul_(std, noise)


def _variances_by_input(cells: Cells, rows: slice, wiring: Wiring) -> tuple[torch.Tensor, torch.Tensor]:
    variances = Variances.of(cells, rows)
    return wiring.summed(variances.relative), variances.column_std


def _drawn(
    x: torch.Tensor, mean: torch.Tensor, relative: torch.Tensor, column_std: torch.Tensor, stream: tuple[int, int, int]
) -> torch.Tensor:
    y, relative = product(x, mean), product(x.square(), relative)
    if not x.is_cuda:
        add_noise(y, relative, column_std, stream)
        return y
    key, first_read, first_row = stream
    noise = draws(GAUSSIAN, len(x), y.shape[1], derive(key, "output"), first_read, first_row, x.device)
    return y.addcmul_(relative.sqrt_() * column_std, noise)
