import numpy as np
import pytest
import torch

import devices
from crossbar import Array, Hardware
from crossbar.mapping.draft import mapped
from crossbar.mapping.error_feedback import ErrorFeedback
from crossbar.mapping.problem import MappingProblem
from crossbar.mapping.steps.ranges import FittedRanges
from crossbar.mapping.steps.spares import RowCopies
from crossbar.programming.spec import specify
from crossbar.read_cost import read_cost
from crossbar.usage import footprint

GAUSSIAN = devices.load("gaussian")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def plain_gptq(weights, moments, order):
    """Algorithm 1 of the paper, for levels at the whole numbers."""
    weights, upper = weights[order], np.linalg.cholesky(np.linalg.inv(moments[np.ix_(order, order)])).T
    for row in range(len(weights)):
        error = (weights[row] - weights[row].round()) / upper[row, row]
        weights[row:] -= np.outer(upper[row, row:], error)
    return weights.round()[order.argsort()]


def test_error_feedback_is_gptq():
    x, wanted = torch.randn(500, 150) @ torch.randn(150, 150), 3 * torch.randn(150, 7)
    moments = x.T @ x / len(x)
    damped = (moments + 0.01 * moments.diagonal().mean() * torch.eye(150)).double().numpy()
    feedback = ErrorFeedback(moments, 0.01)
    rounded = feedback.round(wanted, lambda _, row: row.round())
    assert (rounded.numpy() == plain_gptq(wanted.double().numpy(), damped, feedback.order.numpy())).all()
    moved, nearest = (wanted - rounded).double().numpy(), (wanted - wanted.round()).double().numpy()
    errors = (moved * (damped @ moved)).sum(0)
    assert errors.mean() == pytest.approx(feedback.power.sum() / 12, rel=0.25)
    assert errors.sum() < 0.7 * (nearest * (damped @ nearest)).sum()


def identity(size, x, **settings):
    return Array(torch.eye(size), 0.0, GAUSSIAN, Hardware.ideal(**settings), calibration=x)


def test_scaling_each_read_gives_a_weak_read_all_the_codes():
    x = torch.randn(200, 16) * torch.logspace(-4, 0, 200)[:, None]
    array, top = identity(16, x, dac_bits=6, input_scaling="per-read"), x.abs().amax(1, keepdim=True)
    torch.testing.assert_close(array(x), (x / top * 31).round() * top / 31)
    assert (
        not array(torch.zeros(1, 16)).any() and read_cost(footprint(array), array.spec.hardware).gain_operations == 48
    )
    assert not identity(16, x, dac_bits=6)(x[:10]).any()


def test_scaling_each_tile_gives_a_weak_part_of_a_read_all_the_codes():
    x = torch.randn(50, 16) * torch.tensor([1.0, 1e-3]).repeat_interleave(8)
    top = x.view(50, 2, 8).abs().amax(2).repeat_interleave(8, dim=1)
    found = identity(16, x, rows=8, dac_bits=6, input_scaling="per-tile")(x)
    torch.testing.assert_close(found, (x / top * 31).round() * top / 31)


def test_an_unsigned_dac_has_twice_the_codes_unless_an_input_is_negative():
    x = torch.linspace(0, 1, 1000)[:, None]
    assert len(identity(1, x, dac_bits=4, unsigned_inputs=True)(x).unique()) == 16
    assert len(identity(1, x, dac_bits=4)(x).unique()) == 8
    assert len(identity(1, x - 0.5, dac_bits=4, unsigned_inputs=True)(x - 0.5).unique()) == 15


@pytest.mark.filterwarnings("ignore:.*conversions clip")
@pytest.mark.parametrize("converter", ["dac_bits", "adc_bits"])
def test_a_range_can_be_set_by_hand(converter):
    x = torch.arange(1.0, 1001)[:, None]
    array = identity(1, x, **{converter: 12}, range_percentile=90, range_headroom=0.5)
    assert array(x).max().item() == pytest.approx(450)


@pytest.mark.filterwarnings("ignore:.*conversions clip")
@pytest.mark.parametrize("converter", ["dac_bits", "adc_bits"])
def test_fitted_ranges_are_near_the_best_of_a_search(converter):
    x, new = (torch.distributions.Laplace(0, 1).sample((5000, 4)) for _ in range(2))
    array = identity(4, x, **{converter: 4})
    widest = (array(new) - new).square().mean()
    array.load(
        mapped(MappingProblem.of(torch.eye(4), torch.zeros(4, 4), array.spec, x), [FittedRanges()]), array.calibration
    )
    best = min(((new / step).round().clamp(-7, 7) * step - new).square().mean() for step in np.linspace(0.2, 2, 50))
    assert (array(new) - new).square().mean() < 1.3 * best < 0.7 * widest


@pytest.mark.parametrize("rows", [250, 256])
def test_a_tile_that_is_nearly_full_does_not_end_the_search_for_spare_rows(rows):
    problem = MappingProblem.of(torch.ones(50, 2), torch.zeros(50, 2), specify(devices.load("mtj"), Hardware()))
    assert RowCopies(512) in RowCopies.proposals(problem, RowCopies(rows))
