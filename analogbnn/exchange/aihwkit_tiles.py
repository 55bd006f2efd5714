"""aihwkit tiles that draw every weight at every read. Importing this needs aihwkit."""

import itertools
from typing import Any

import torch
from aihwkit.nn import AnalogLinear
from aihwkit.simulator.configs import TorchInferenceRPUConfig
from aihwkit.simulator.parameters.enums import BoundManagementType, NoiseManagementType
from aihwkit.simulator.tiles.torch_tile import TorchSimulatorTile
from torch import nn

from crossbar import Array
from crossbar.base_hardware import BaseHardware
from crossbar.encoding import Encoding
from crossbar.engines.layout import SCORE_ROWS, SCORE_STEPS
from crossbar.engines.table import normal_score_table
from crossbar.nonidealities.output_noise import OutputNoise
from crossbar.signal_path import by_tile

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
    """One `AnalogLinear` for each tile. It holds weights over `scale`, which is 1 unless columns have gains."""

    offset: torch.Tensor
    scale: torch.Tensor
    input_gain: torch.Tensor
    tile_gains: torch.Tensor
    tile_offsets: torch.Tensor

    def __init__(self, array: Array) -> None:
        super().__init__()
        readout, hardware = array.readout, array.readout.hardware
        scaled = readout.path.column_gains
        self.scaling = hardware.scaling
        self.row_tiles = readout.row_tiles
        self.unsigned = readout.dac.unsigned
        self.encoding = (array.encoding or Encoding.plain(array.inputs, readout.offset)).float()
        zeros = torch.zeros_like(readout.output_ranges[0])
        self.register_buffer("tile_gains", (zeros + 1 if readout.tile_gains is None else readout.tile_gains).float())
        self.register_buffer("tile_offsets", (zeros if readout.tile_offsets is None else readout.tile_offsets).float())
        hardware = hardware.model_copy(update={"dac_bits": readout.dac.bits})
        self.register_buffer("offset", readout.offset.float())
        self.register_buffer("scale", torch.where(scaled > 0, scaled, 1).float())
        self.register_buffer("input_gain", getattr(array, "input_gain", torch.ones(())).float())
        self.tiles = nn.ModuleList()
        self.places = []
        for (bank, cells), (k, rows), columns in itertools.product(
            enumerate(array.cells), enumerate(readout.row_tiles), readout.column_tiles
        ):
            scale = self.scale[columns]
            reach = float((readout.output_ranges[bank, k, columns] / scale).max())
            config = plain_config(hardware, float(readout.input_range), reach)
            config.simulator_tile_class = NoisyTile
            unit = (readout.units[bank, columns] / scale).max() * readout.input_range
            config.forward.out_noise = (OutputNoise.of(hardware).output_noise or 0) * float(unit)
            layer = AnalogLinear(rows.stop - rows.start, columns.stop - columns.start, bias=False, rpu_config=config)
            layer.set_weights((cells.mean[rows, columns] / scale).T.float())
            tile = next(layer.analog_tiles()).tile
            tile.stds = (cells.scales[:, rows, columns] / scale).mT.float()
            tile.quantiles = torch.tensor(normal_score_table(array.spec.shape))
            self.tiles.append(layer)
            self.places.append((k, columns))

    def look_up(self, rows: torch.Tensor) -> torch.Tensor:
        """aihwkit has no lookup, so the other rows of that row's tile are driven with 0, and the other tiles left
        out."""
        return self._averaged(nn.functional.one_hot(rows, self.row_tiles[-1].stop).float(), looks_up=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._averaged(self.encoding.rows(x.float() * self.input_gain), looks_up=False)

    def _averaged(self, x: torch.Tensor, looks_up: bool) -> torch.Tensor:
        reads = [self._read(x.relu() if self.unsigned else x, looks_up) for _ in range(self.encoding.reads)]
        return self.encoding.outputs(torch.stack(reads).mean(0))

    def _read(self, x: torch.Tensor, looks_up: bool) -> torch.Tensor:
        total = x.new_zeros(len(x), len(self.scale))
        for inputs in by_tile(x, self.scaling, self.row_tiles):
            y = torch.zeros_like(total)
            for layer, (number, columns) in zip(self.tiles, self.places, strict=True):
                if number == inputs.number:
                    y[:, columns] += layer(inputs.x)
            y = y * self.scale - self.tile_offsets[inputs.number]
            if self.offset.any():
                # The offset is taken off for the inputs as the DAC gave them.
                tile = next(self.tiles[0].analog_tiles()).tile  # type: ignore[operator]
                driven = tile._analog_mvm._prepare_input(inputs.x, 1.0, False, False, tile._f_io)
                y -= driven.sum(1, keepdim=True) * self.offset
            scale = inputs.x.sum(1, keepdim=True) if looks_up else 1.0 if inputs.scale is None else inputs.scale
            total += y * self.tile_gains[inputs.number] * scale
        return total
