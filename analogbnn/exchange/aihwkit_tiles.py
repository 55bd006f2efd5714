"""aihwkit tiles that draw every weight at every read. Importing this needs aihwkit."""

from typing import Any

import torch
from aihwkit.nn import AnalogLinear
from aihwkit.simulator.configs import TorchInferenceRPUConfig
from aihwkit.simulator.parameters.enums import BoundManagementType, NoiseManagementType
from aihwkit.simulator.tiles.torch_tile import TorchSimulatorTile
from torch import nn

from crossbar import Array
from crossbar.base_hardware import BaseHardware
from crossbar.converters import largest_code
from crossbar.engines.inverse_cdf import normal_score_table
from crossbar.engines.layout import SCORE_ROWS, SCORE_STEPS
from crossbar.nonidealities.output_noise import output_noise
from crossbar.program import Place
from crossbar.reference import dac_top, run

_DRAWS_A_CHUNK = 1 << 22


class NoisyTile(TorchSimulatorTile):
    """`stds` is (planes, outputs, inputs), and `quantiles` the shape's table by normal score."""

    def __init__(self, x_size: int, d_size: int, rpu_config: Any, bias: bool = False) -> None:
        super().__init__(x_size, d_size, rpu_config, bias)
        self.register_buffer("stds", torch.zeros(0, d_size, x_size))
        self.register_buffer("quantiles", torch.zeros(SCORE_ROWS, 2))

    def forward(self, x_input: torch.Tensor, *unused: Any, is_test: bool = False, **also_unused: Any) -> torch.Tensor:
        parts = []
        for x in x_input.split(max(1, _DRAWS_A_CHUNK // self.weight.numel())):
            scores = torch.randn(len(x), *self.stds.shape, device=x.device)
            intercept, slope = self.quantiles[
                (scores * SCORE_STEPS + SCORE_ROWS / 2).long().clamp(0, SCORE_ROWS - 1)
            ].unbind(-1)
            weights = self.weight + (self.stds * (intercept + slope * scores)).sum(1)
            parts.append(self._analog_mvm.matmul(weights, x, self._f_io, False, is_test=is_test))
        return torch.cat(parts)


def plain_config(hardware: BaseHardware, input_range: float, output_range: float) -> Any:
    """A torch tile with these converters, and none of aihwkit's other effects."""
    config = TorchInferenceRPUConfig()
    config.noise_model = config.drift_compensation = None
    config.mapping.weight_scaling_omega = 0.0
    config.mapping.max_input_size = config.mapping.max_output_size = 0
    io = config.forward
    io.noise_management = NoiseManagementType.NONE
    io.bound_management = BoundManagementType.NONE
    io.inp_bound, io.inp_res = (max(input_range, 1e-30), 2**hardware.dac_bits - 2) if hardware.dac_bits else (-1, -1)
    io.out_bound, io.out_res = (max(output_range, 1e-30), 2**hardware.adc_bits - 2) if hardware.adc_bits else (-1, -1)
    io.out_noise = 0.0
    return config


class AihwkitArray(nn.Module):
    """The array's own digital operations, around one `AnalogLinear` for each tile. That holds conductances as shares of
    their range, and takes shares of the read voltage."""

    def __init__(self, array: Array) -> None:
        super().__init__()
        like = torch.zeros(())
        self.program, self.calibration = array.program.to(like), array.calibration.to(like)
        program, spec = self.program, array.spec
        hardware = spec.hardware.model_copy(update={"dac_bits": program.dac.bits})
        self.tiles = nn.ModuleDict()
        for place in program.places:
            cells, at = array.cells[place.bank], (place.rows, place.columns)
            reach = program.adc_steps[place[:3]] * largest_code(program.adc.bits or 2) / spec.cell_current
            config = plain_config(hardware, 1.0, reach)
            config.simulator_tile_class = NoisyTile
            config.forward.out_noise = output_noise(spec)
            layer = AnalogLinear(*cells.mean[at].shape, bias=False, rpu_config=config)
            layer.set_weights((cells.mean[at] / spec.span).T.float().cpu())
            tile = next(layer.analog_tiles()).tile
            tile.stds = (cells.scales[:, *at] / spec.span).mT.float().cpu()
            tile.quantiles = torch.tensor(normal_score_table(spec.shape))
            self.tiles[_name(place)] = layer

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """aihwkit has no look-up, so the other rows are driven with 0."""
        if self.program.looks_up:
            x = nn.functional.one_hot(x[:, 0], self.program.inputs)
        x = x.float()
        if x.device != self.program.bias.device:
            self.program, self.calibration = self.program.to(x), self.calibration.to(x)
        return run(self.program, self.calibration, x, self._read_tile)

    def _read_tile(self, place: Place, codes: torch.Tensor) -> torch.Tensor:
        current = self.tiles[_name(place)](codes / dac_top(self.program, place.bank)) * self.program.spec.cell_current
        return current / (self.program.adc_steps[place[:3]] or 1.0)


def _name(place: Place) -> str:
    return f"{place.bank}_{place.down}_{place.across}"
