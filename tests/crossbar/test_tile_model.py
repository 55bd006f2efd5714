"""The tile model against the array's sampled read."""

import numpy as np
import pytest
import torch

import devices
from analogbnn.nn.operations.operation import Dense
from analogbnn.training.hardware_aware import Reachable
from crossbar import Hardware
from crossbar.mapping.attribution import loss_at_its_age, losses_by_cause
from crossbar.mapping.commissioning import commissioned
from crossbar.mapping.draft import mapped, modelled
from crossbar.mapping.judging import calibrated_outputs
from crossbar.mapping.problem import MappingProblem
from crossbar.mapping.steps import Recipe
from crossbar.nonidealities import BY_NAME, NON_IDEALITIES, active_in
from crossbar.programming.spec import specify

CHIPS, READS = 40, 12
PCM = devices.load("pcm")
PLAIN = devices.load("gaussian").replace(conductance={"minimum": 2e-6, "maximum": 25e-6})
TIED = PCM.replace(programming=None, spectrum=None)
LIMITS = {"device_limits": True}
ADC = {"adc_bits": 9, "cost": {"columns_per_adc": 1}}
# A card and settings for each. Those that are not alone need the others to show at all.
ALONE = {
    "noise shape": (PLAIN.replace(read_noise={"shape": "laplace"}), {}),
    "mean levels": (PLAIN, {"levels": 4}),
    "noise range and levels": (PLAIN, {"noise_ratio": 1.5, "noise_ceiling": 0.02, "std_quantile": 0.1}),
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


def sampled(card, hardware, mean, std, x):
    """(chips, reads, inputs, outputs), and the problem that they were all mapped from."""
    problem = MappingProblem.of(mean.T, std.T, specify(card, hardware), x)
    program = mapped(problem)
    arrays = (commissioned(program, (), problem.fit, problem.spec, seed, "exact") for seed in range(CHIPS))
    return torch.stack([array(x.repeat(READS, 1)).view(READS, len(x), -1) for array in arrays]), problem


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
    y, problem = sampled(card, hardware, mean, std, x)
    new = modelled(problem, ())
    aged = new.program.spec.at_age(hardware.age)
    found = calibrated_outputs(new, Recipe(), problem, aged)
    # Together, each error is rectified at 0 as if those before it had not been.
    assert (mismatches(y, found) < (0.04, 0.08 if name in ALONE else 0.15)).all()
    assert mismatches(y, found._replace(fresh=1.21 * found.fresh))[0] > 0.1  # a std that is 10% too large

    losses = losses_by_cause(problem, Recipe())
    if name in ALONE:
        assert name in [each.name for each in active_in(problem.spec)]
    if name in TOGETHER or BY_NAME[name].is_modelled:
        assert sum(losses.values()) == pytest.approx(loss_at_its_age(problem, Recipe()), rel=1e-3)
        assert name in TOGETHER or max(losses, key=losses.get) == name
        assert mismatches(y, problem.wanted(x)).max() > 0.12
    else:
        assert sum(losses.values()) < 1e-6


def test_its_gradients_are_those_of_its_own_values():
    """Without rounding, for which the straight-through estimator stands in."""
    spec = specify(PLAIN, Hardware.ideal(rows=3, output_noise=0.1, output_saturation=2.0))
    generator = torch.Generator().manual_seed(0)
    mean, std, x = (
        0.5 + torch.rand(size, generator=generator, dtype=torch.float64) for size in ((2, 5), (2, 5), (3, 5))
    )
    operation = Dense(5)
    reachable = Reachable(2 * mean, std, spec.with_circuit(column_scaling=True), operation)
    reachable.log_full_scale.data += 1  # so that it follows the largest mean

    def moments(mean, std, input_range, x):
        reachable(mean, std)
        return reachable.arrays(operation)[0].with_program(input_range=input_range)(x)

    given = (each.requires_grad_() for each in (mean, std, torch.tensor(2.0, dtype=torch.float64), x))
    assert torch.autograd.gradcheck(moments, tuple(given))
