import pytest
import torch
from torch import nn
from torch.nn import functional

from crossbar.matrix_product import QuickDenseLayers, RecordedProduct

GENERATOR = torch.Generator().manual_seed(0)
X, WEIGHT, BIAS = (torch.randn(size, generator=GENERATOR) for size in ((4, 64, 96), (80, 96), (80,)))


@pytest.mark.parametrize(
    "call",
    [
        lambda: functional.linear(X, WEIGHT, BIAS),
        lambda: functional.linear(X, WEIGHT, None),
        lambda: functional.linear(X.transpose(0, 1), WEIGHT, bias=BIAS),
        lambda: functional.linear(X.transpose(0, 1)[..., ::2], WEIGHT.repeat(2, 1)[:, ::2], None),
        lambda: functional.linear(X.double(), WEIGHT.double(), BIAS.double()),
        lambda: functional.linear(X, WEIGHT[0], None),
        lambda: torch.addmm(BIAS, X.flatten(0, 1), WEIGHT.T),
        lambda: torch.func.jvp(lambda weight: functional.linear(X, weight, BIAS), (WEIGHT,), (WEIGHT.sin(),))[1],
        lambda: torch.vmap(lambda weight: functional.linear(X, weight, None))(WEIGHT.expand(2, -1, -1)).contiguous(),
        lambda: torch.addmm(BIAS, X.flatten(0, 1), WEIGHT.T, beta=2, alpha=3),
    ],
)
def test_a_quick_dense_layer_gives_what_torch_gives(call):
    with torch.no_grad(), QuickDenseLayers():
        quick = call()
    torch.testing.assert_close(quick, call(), atol=1e-4, rtol=1e-5)
    assert quick.is_contiguous()


def test_a_layer_that_trains_keeps_its_gradients():
    layer = nn.Linear(96, 80)
    with QuickDenseLayers():
        layer(X).sum().backward()
    torch.testing.assert_close(layer.weight.grad[0], X.sum((0, 1)), atol=1e-4, rtol=1e-5)


def test_a_recorded_product_has_a_matrix_products_gradient():
    ours, theirs = (X.flatten(0, 1).clone().requires_grad_() for _ in range(2))
    RecordedProduct.apply(ours, WEIGHT.T).sin().sum().backward()
    (theirs @ WEIGHT.T).sin().sum().backward()
    torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-3, rtol=1e-4)
