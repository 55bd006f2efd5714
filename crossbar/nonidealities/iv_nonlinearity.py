"""x c(V) / c(V_read), where c = I / (G V) and V = V_read x / full input. Devices are verified at V_read."""

import torch

from crossbar.nonidealities.nonideality import NonIdeality, Timing
from crossbar.programming.spec import Spec
from crossbar.tile import Tile


class IvNonlinearity(NonIdeality):
    name = "I-V non-linearity"
    term = "I-V non-linearity"
    remedy = "a lower read_voltage, or bit_serial inputs, in `hardware`"
    timing = Timing.DESIGN
    card_off = {"nonlinearity": None}
    of_the_card = True
    needs_ranges = True
    in_aihwkit = False

    def is_active(self, spec: Spec) -> bool:
        return bool(spec.nonlinearity)

    def on_pulses(self, drive: torch.Tensor, tile: Tile) -> torch.Tensor:
        curve, read_voltage = tile.spec.nonlinearity, tile.spec.voltage
        assert curve
        volts = (drive * (read_voltage / tile.voltage)).clamp(-curve.largest_voltage, curve.largest_voltage)
        chord = torch.zeros_like(drive)
        for coefficient in reversed(curve.coefficients):
            chord = (chord + coefficient) * volts
        return (chord + 1) * drive / float(curve.chord(read_voltage))
