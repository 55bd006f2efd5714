"""The DAC and the ADC: each one's transfer function, its rule for ranges, and its energy, area and delay.

Both quantise uniformly, and clip: q(v) = step clip(round(v / step), -top, top), with top = 2^(bits - 1) - 1.
"""

import math

import numba
import numpy as np
import torch

from crossbar.base_hardware import BaseHardware
from crossbar.circuits import Circuit, ramp_adc, row_driver, sar_adc
from crossbar.compiling import kernel, launch, threads_for

HEADROOM = 4.0  # standard deviations of read noise that an ADC's range allows for


def largest_code(bits: int) -> int:
    return 2 ** (bits - 1) - 1


def to_codes(values: torch.Tensor, bound: torch.Tensor, bits: int) -> tuple[torch.Tensor, int]:
    """Round to 2^bits - 1 even steps over [-bound, bound], half to even, and count the values that are clipped.

    `bound` broadcasts against `values`. A code stands for code * bound / largest_code(bits).
    """
    top = largest_code(bits)
    codes = (values / (bound / top).clamp_min(torch.finfo(bound.dtype).tiny)).round_()
    return codes.clamp(-top, top), int(torch.count_nonzero(codes.abs() > top))


def straight_through(value: torch.Tensor, rounded: torch.Tensor) -> torch.Tensor:
    """`rounded`, with the gradient of `value`."""
    return rounded.detach() + (value - value.detach()) if value.requires_grad else rounded


def quantise(values: torch.Tensor, bound: torch.Tensor, bits: int) -> tuple[torch.Tensor, int]:
    """What the codes of (reads, columns) stand for, and the number that clipped. On the processor that is one pass."""
    if values.is_cuda:
        codes, clipped = to_codes(values, bound, bits)
        return codes.mul_(bound / largest_code(bits)), clipped
    given = values.contiguous().numpy()
    out = np.empty_like(given)
    arrays = out, given
    if not bound.ndim:  # as long rows, whatever the width
        width = math.gcd(given.size, 1024) if given.size % 64 == 0 else given.shape[1]
        arrays = out.reshape(-1, width), given.reshape(-1, width)
    top = given.dtype.type(largest_code(bits))
    steps = np.empty((bound.shape[:-1].numel(), arrays[0].shape[1]), given.dtype)
    np.divide(bound.numpy(), top, out=steps)
    return torch.from_numpy(out), launch(_quantise, threads_for(given.size), *arrays, steps, top)


@kernel
def _quantise(out: np.ndarray, values: np.ndarray, steps: np.ndarray, top: float) -> int:
    """`steps` has one row, or one for each read."""
    tiny = np.finfo(values.dtype).tiny
    clipped = 0
    for read in numba.prange(len(values)):
        own = steps[np.intp(read) % len(steps)]
        count = np.int32(0)
        for k in range(len(own)):
            code = np.rint(values[read, k] / max(own[k], tiny))
            count = np.int32(count + np.int32(abs(code) > top))
            out[read, k] = min(max(code, -top), top) * own[k]
        clipped += int(count)
    return clipped


def bit_planes(codes: torch.Tensor, bits: int) -> torch.Tensor:
    """(reads, rows) as (reads * (bits - 1), rows) of -1, 0 and 1: the magnitude's bits, lowest first, with the sign."""
    places = torch.arange(bits - 1, dtype=torch.int32, device=codes.device)
    return (((codes.abs().int()[:, None] >> places[:, None]) & 1) * codes.sign()[:, None]).flatten(0, 1)


class Converter:
    """A uniform quantiser over [-range, range], or a perfect converter if `bits` is None. It counts what it clips."""

    def __init__(self, bits: int | None, hardware: BaseHardware) -> None:
        self.bits, self.conversions, self.clipped = bits, 0, 0
        self._percentile = hardware.range_percentile
        self._headroom = hardware.range_headroom or 1.0

    @property
    def set_by_hand(self) -> bool:
        return self._percentile is not None or self._headroom != 1

    def range_of(self, reach: torch.Tensor) -> torch.Tensor:
        """The largest of these magnitudes, or their percentile, times the headroom."""
        if self._percentile is None:
            return reach.max() * self._headroom
        return reach.flatten().kthvalue(math.ceil(reach.numel() * self._percentile / 100)).values * self._headroom

    def convert(self, values: torch.Tensor, bound: torch.Tensor) -> torch.Tensor:
        """Of (reads, columns), with one range or one for each column."""
        if self.bits is None:
            return values
        levels, clipped = quantise(values, bound, self.bits)
        self.count(values.numel(), clipped)
        return levels

    def count(self, conversions: int, clipped: int) -> None:
        if self.bits:
            self.conversions += conversions
            self.clipped += clipped

    def step(self, bound: torch.Tensor) -> torch.Tensor:
        """The least significant bit."""
        assert self.bits
        return bound / largest_code(self.bits)

    @property
    def clipped_share(self) -> float | None:
        return self.clipped / self.conversions if self.conversions else None


class Dac(Converter):
    """An `unsigned` one spends all its codes on [0, range]. That is half of a signed one with a bit more."""

    def __init__(self, hardware: BaseHardware, unsigned: bool = False) -> None:
        super().__init__(hardware.dac_bits and hardware.dac_bits + unsigned, hardware)
        self.unsigned, self._constants = unsigned, hardware.cost

    def convert(self, values: torch.Tensor, bound: torch.Tensor) -> torch.Tensor:
        if self.unsigned and self.bits:
            self.clipped += int(torch.count_nonzero(values < 0))
            values = values.relu()
        return super().convert(values, bound)

    def rounded(self, values: torch.Tensor, bound: torch.Tensor) -> torch.Tensor:
        """What `convert` gives, uncounted, with gradients for the values and the range (arXiv 1902.08153)."""
        if self.bits is None:
            return values
        step = self.step(bound).clamp_min(torch.finfo(values.dtype).tiny)
        top = largest_code(self.bits)
        codes = (values / step).clamp(0 if self.unsigned else -top, top)
        return straight_through(codes, codes.round()) * step

    def pulses(self, serial: bool) -> int:
        """For one read. Bit-serial inputs take one for each bit of the magnitude."""
        return self.bits - 1 if serial and self.bits else 1

    def bit_planes(self, x: torch.Tensor, bound: torch.Tensor) -> torch.Tensor:
        """(reads, rows) as (reads x pulses, rows) of -1, 0 and 1, with the lowest bit first."""
        assert self.bits
        return bit_planes(to_codes(x.relu() if self.unsigned else x, bound, self.bits)[0], self.bits)

    def circuit(self, serial: bool) -> Circuit:
        """That drives one row for one read. A bit plane needs only a switch."""
        bits = (self.bits or 0) - self.unsigned
        pulses = self.pulses(serial)
        found = row_driver(max(bits, 0), self._constants)
        if "dac_energy" in self._constants.overrides:
            return found._replace(energy=(pulses if serial else bits) * self._constants.dac_energy)
        return found._replace(energy=pulses * row_driver(1, self._constants).energy) if serial else found


class Adc(Converter):
    def __init__(self, hardware: BaseHardware) -> None:
        super().__init__(hardware.adc_bits, hardware)
        self._constants = hardware.cost

    def reach(self, mean: torch.Tensor, variance: torch.Tensor) -> torch.Tensor:
        """|mean| + 4 std"""
        return mean.abs() + HEADROOM * variance.sqrt()

    def circuit(self, rows: int) -> Circuit:
        """That converts a column of that many rows."""
        if not self.bits:
            return Circuit()
        found = (sar_adc if self._constants.adc == "sar" else ramp_adc)(self.bits, rows, self._constants)
        if "adc_energy" in self._constants.overrides:
            return found._replace(energy=2**self.bits * self._constants.adc_energy)
        return found
