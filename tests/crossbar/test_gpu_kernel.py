"""On a GPU if there is one, and otherwise in Triton's interpreter."""

import pytest
import torch

from crossbar.engines import kernel
from crossbar.engines.inverse_cdf import inverse_cdf_table
from devices import Shape

gpu = pytest.importorskip("crossbar.engines.gpu", reason="Triton is not installed")
PLACE = "cuda" if torch.cuda.is_available() else "cpu"
pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered")


def tensors(dtype, *sizes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(size, dtype=dtype, generator=generator) for size in sizes]


@pytest.mark.parametrize("text", ["student-t:4", "lognormal:1", "bimodal:4"])
def test_it_makes_the_processors_draws(text):
    table, reads = inverse_cdf_table(Shape.parse(text)), 100_000 if PLACE == "cuda" else 100
    arguments, stream = (torch.ones(reads, 1), torch.zeros(1, 70), torch.ones(1, 70)), (2**64 - 5, 2**40, 300)
    expected = kernel.noisy_product(*arguments, table, *stream)
    found = gpu.noisy_product(*(each.to(PLACE) for each in arguments), table, *stream).cpu()
    assert expected.abs().max() > Shape.parse(text).isf(2**-10)
    # The interpreter rounds between a multiplication and an addition.
    torch.testing.assert_close(found, expected, rtol=0, atol=0 if PLACE == "cuda" else 2e-5)


@pytest.mark.parametrize(("dtype", "columns"), [(torch.float32, 70), (torch.float64, 3)])
def test_products_and_gradients_are_the_processors(dtype, columns, monkeypatch):
    monkeypatch.setattr(gpu, "_WORDS_A_LAUNCH", 5 * 30)
    x, mean, scale, upstream = tensors(dtype, (41, 5), (5, columns), (5, columns), (41, columns))
    table = inverse_cdf_table(Shape("laplace"))
    for name, arguments, stream in (
        ("noisy_product", (x, mean, scale), (7, 3, 0)),
        ("noise_gradients", (upstream, x, scale), (7,)),
    ):
        found = getattr(gpu, name)(*(each.to(PLACE) for each in arguments), table, *stream)
        expected = getattr(kernel, name)(*arguments, table, *stream)
        torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-4, check_device=False)


@pytest.mark.skipif(PLACE != "cuda" or torch.version.hip, reason="there is no NVIDIA GPU")
def test_the_fast_path_is_used():
    assert gpu._shuffles(torch.device("cuda", 0))
