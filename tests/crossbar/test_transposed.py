import pytest
import torch

import devices
from crossbar import Array, Hardware, Transposed
from crossbar.read_cost import read_cost
from crossbar.usage import footprint, usage

MTJ = devices.load("mtj")
FAULTY = Hardware.ideal(rows=4, columns=3, device_limits=True, stuck_high=0.1, programming_error=0.05)


def randn(*size):
    return torch.randn(size, generator=torch.Generator().manual_seed(size[0]))


@pytest.mark.parametrize(
    ("device", "settings"),
    [
        ("mtj", {}),
        ("mtj", {"column_scaling": True, "mapping": "offset", "dac_bits": 14, "adc_bits": 16}),
        ("pcm", {"age": 1e5, "row_resistance": 30}),
        ("mtj", {"slices": 2, "bit_serial": True, "dac_bits": 12}),
    ],
)
def test_both_directions_share_what_is_programmed_and_not_the_noise(device, settings):
    mean = randn(5, 7) * torch.tensor([1, 0.1, 1, 3, 1])[:, None]
    array, x, reads = Array(mean, 0.2, devices.load(device), FAULTY.replace(**settings)), randn(1, 5), 20_000
    back = Transposed(array, calibration=x)
    torch.testing.assert_close((back.mean, back.std), (array.mean.T, array.std.T))
    assert not torch.allclose(array.mean, mean, atol=0.05)
    scores = (back(x.expand(reads, 5)) - x @ array.mean) / (x**2 @ array.std**2).sqrt()
    assert scores.mean(0).abs().max() < 5 / reads**0.5 + 0.01 and (scores.std(0) - 1).abs().max() < 0.04


def test_a_column_of_zeros_adds_nothing():
    mean = randn(5, 7) * torch.tensor([1, 0, 1, 1, 1])[:, None]
    back = Transposed(Array(mean, 0, MTJ, Hardware.ideal(mapping="offset", column_scaling=True)))
    torch.testing.assert_close(back(randn(3, 5)), randn(3, 5) @ mean, atol=1e-4, rtol=0)


def test_one_cell_draws_anew_for_each_direction():
    array, x = Array(torch.zeros(1, 1), 1.0, MTJ, Hardware.ideal()), torch.ones(10_000, 1)
    assert abs(torch.corrcoef(torch.cat([array(x), Transposed(array)(x)], dim=1).T)[0, 1]) < 0.045


def test_it_has_its_own_converters_on_the_same_tiles():
    array = Array(randn(5, 7), 0.1, MTJ, Hardware(rows=4, columns=2, adc_bits=2), calibration=randn(9, 7))
    back = Transposed(array, calibration=50 * randn(9, 5))
    assert back.program.input_range > 20 * array.program.input_range
    forward, backward = (read_cost(footprint(each), array.spec.hardware) for each in (array, back))
    assert (forward.adc_conversions, backward.adc_conversions) == (2 * 5, 3 * 7)
    assert forward.tile_reads == backward.tile_reads == 6 and usage(back).cells == 0
    with pytest.raises(ValueError, match="not a Transposed"):
        Transposed(back)
