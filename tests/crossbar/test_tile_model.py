"""The tile model against the array's sampled read."""

import numpy as np
import pytest
import torch

import devices
from crossbar import Array, Hardware
from crossbar.model.tile_model import TileModel, product_of
from crossbar.model.weight_model import WeightModel
from crossbar.nonidealities import BY_NAME, NON_IDEALITIES, active_in
from crossbar.programming.nearest import nearest_targets
from crossbar.programming.spec import specify
from crossbar.tile import Moments

CHIPS, READS = 40, 12
PCM = devices.load("pcm")
PLAIN = devices.load("gaussian").replace(conductance={"minimum": 2e-6, "maximum": 25e-6})
TIED = PCM.replace(programming=None, spectrum=None)
LIMITS = {"device_limits": True}
ADC = {"adc_bits": 9}
# A card and settings for each. Those that are not alone need the others to show at all.
ALONE = {
    "noise shape": (PLAIN.replace(read_noise={"shape": "laplace"}), {}),
    "mean levels": (PLAIN, {"levels": 4}),
    "noise range and levels": (PLAIN, {"noise_ratio": 1.5}),
    "programming error": (PLAIN.replace(programming=devices.load("rram-4k").programming), LIMITS),
    "stuck devices": (PLAIN, {"stuck_low": 0.05, "stuck_high": 0.03}),
    "reachable stds": (TIED, LIMITS | {"conductance_range": (0, 1e-6)}),
    "noise spread": (PLAIN, {"noise_spread": 0.3}),
    "drift": (PLAIN.replace(drift=PCM.drift), {"age": 1e6}),
    "slow noise": (PLAIN.replace(spectrum=PCM.spectrum), LIMITS),
    "wire resistance": (PLAIN, {"row_resistance": 60.0, "column_resistance": 40.0}),
    "correlated reads": (PLAIN, {"read_interval": 1.0, "correlation_time": 0.1}),
    "DAC": (PLAIN, {"dac_bits": 3}),
    "I-V non-linearity": (PLAIN.replace(nonlinearity={"coefficients": (0.5, 6.0), "largest_voltage": 0.2}), LIMITS),
    "output saturation": (PLAIN, {"output_saturation": 3.0}),
    "output gain and offset": (PLAIN, {"output_gains": (0.8, 1.1, 1.3), "output_offsets": (0.2, -0.1)}),
    "output noise": (PLAIN, {"output_noise": 0.2}),
    "ADC gain error": (PLAIN, ADC | {"adc_gain_error": 0.1}),
    "ADC non-linearity": (PLAIN, ADC | {"adc_nonlinearity": 15.0}),
    "ADC offset": (PLAIN, ADC | {"adc_offset": 10.0}),
    "ADC": (PLAIN, {"adc_bits": 4, "range_headroom": 0.8}),
}
OF_THE_CIRCUIT = {
    **{"levels": 8, "stuck_high": 0.01, "noise_spread": 0.2, "age": 1e4, "row_resistance": 2.0, "dac_bits": 5},
    **{"output_saturation": 8.0, "output_gains": (0.9, 1.1), "output_noise": 0.1, "device_limits": True},
    **{"adc_bits": 6, "adc_gain_error": 0.02, "adc_offset": 0.5, "adc_nonlinearity": 0.5},
}
CURVED = PCM.replace(nonlinearity=ALONE["I-V non-linearity"][0].nonlinearity)
TOGETHER = {
    "all, on intrinsic cells": (CURVED, OF_THE_CIRCUIT | {"input_scaling": "per-tile"}),
    "all, on tunable cells": (
        CURVED.replace(kind="tunable"),
        OF_THE_CIRCUIT | {"noise_ratio": 4, "column_scaling": True},
    ),
    "offset and slices": (
        PCM,
        LIMITS | {"mapping": "offset", "slices": 2, "levels": 4, "output_noise": 0.1, "dac_bits": 5},
    ),
    "bit-serial": (
        devices.load("mtj"),
        LIMITS | {"bit_serial": True, "dac_bits": 5, "output_noise": 0.1, "programming_error": 0.03},
    ),
}


def layer(seed):
    generator = torch.Generator().manual_seed(seed)
    mean, x = (torch.randn(size, generator=generator) for size in ((24, 40), (30, 40)))
    return mean, 0.05 + 0.2 * torch.rand(24, 40, generator=generator), x


def model_of(card, hardware, array, mean, std):
    spec = specify(card, hardware)
    weights = WeightModel.of_targets(nearest_targets(mean.T.numpy(), std.T.numpy(), spec), spec, mean, by_cause=True)
    return TileModel.of(weights, array.readout.input_range, array.readout.output_ranges)


def sampled(card, hardware, mean, std, x):
    """(chips, reads, inputs, outputs), and a chip whose ranges they all have."""
    arrays = [Array(mean, std, card, hardware, seed) for seed in range(CHIPS)]
    arrays[0].calibrate(x)
    for array in arrays[1:]:
        for name in ("input_range", "output_ranges", "calibrated"):
            getattr(array.readout, name).copy_(getattr(arrays[0].readout, name))
    return torch.stack([array(x.repeat(READS, 1)).view(READS, len(x), -1) for array in arrays]), arrays[0]


def mismatches(y, found):
    """The sampled variance between reads over the model's; and likewise each chip's squared error about its mean."""
    fresh = y.var(1).mean() / found.fresh.mean()
    about_the_mean = (y.mean(1) - found.mean).square().mean() / (found.fixed + found.fresh / READS).mean()
    return np.abs(np.array([fresh, about_the_mean]) - 1)


def test_every_non_ideality_has_a_case():
    assert [*ALONE] == [kind.name for kind in NON_IDEALITIES]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*ALONE, *TOGETHER])
def test_it_gives_the_moments_of_the_sampled_read(name):
    card, settings = (ALONE | TOGETHER)[name]
    hardware, (mean, std, x) = Hardware.ideal(rows=24, columns=16, **settings), layer(len(name))
    y, array = sampled(card, hardware, mean, std, x)
    model = model_of(card, hardware, array, mean, std)
    found, wanted = model(x), Moments(mean.T, 0 * mean.T, std.T**2)
    # Together, each error is rectified at 0 as if those before it had not been.
    assert (mismatches(y, found) < (0.04, 0.08 if name in ALONE else 0.15)).all()
    assert mismatches(y, found._replace(fresh=1.21 * found.fresh))[0] > 0.1  # a std that is 10% too large

    parts, in_software = model.parts(x, wanted), product_of(x, wanted)
    for change, each in zip(found.less(in_software), zip(*parts.values(), strict=True), strict=True):
        torch.testing.assert_close(sum(each), change, atol=1e-3, rtol=1e-4)
    if name in ALONE:
        assert name in [each.name for each in active_in(array.spec)]
        sizes = {key: float((part.mean**2 + part.fixed.abs() + part.fresh.abs()).mean()) for key, part in parts.items()}
        if BY_NAME[name].is_modelled:
            assert max(sizes, key=sizes.get) == name and mismatches(y, in_software).max() > 0.12
        else:
            assert max(sizes.values()) < 1e-4


@pytest.mark.filterwarnings("ignore")
def test_the_model_of_one_chip_has_that_chips_errors_as_a_bias():
    (card, settings), (mean, std, x) = TOGETHER["all, on intrinsic cells"], layer(0)
    array = Array(mean, std, card, Hardware.ideal(rows=24, **settings), calibration=x)
    y, found = array(x.repeat(400, 1)).view(400, len(x), -1), TileModel.of_array(array)(x)
    assert (y.mean(0) - found.mean).square().mean() < 1.5 * (found.fresh / 400 + found.fixed).mean()
    assert (y.mean(0) - x @ mean.T).square().mean() > 50 * (found.fresh / 400 + found.fixed).mean()


def test_its_gradients_are_those_of_its_own_values():
    """Without rounding, for which the straight-through estimator stands in."""
    spec = specify(PLAIN, Hardware.ideal(rows=3, output_noise=0.1, output_saturation=2.0))
    generator = torch.Generator().manual_seed(0)
    mean, std, x = (
        0.5 + torch.rand(size, generator=generator, dtype=torch.float64) for size in ((5, 2), (5, 2), (3, 5))
    )
    largest = torch.tensor([1.2, 2.0], dtype=torch.float64)

    def moments(mean, std, largest, input_range, x):
        return TileModel.of(WeightModel.of(mean, std, largest, std.detach().amax(0), spec), input_range)(x)

    given = (each.requires_grad_() for each in (mean, std, largest, torch.tensor(2.0, dtype=torch.float64), x))
    assert torch.autograd.gradcheck(moments, tuple(given))
