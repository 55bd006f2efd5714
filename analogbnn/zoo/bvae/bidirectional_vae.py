"""The bidirectional VAE (arXiv 2505.16074): one set of weights encodes, and its transposes decode."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from analogbnn.nn.conversion.convert import copied
from analogbnn.nn.conversion.kinds.feedforward import TransposedLinear
from analogbnn.nn.latent import Latent
from devices.errors import InputError

_TRANSPOSES = {nn.Conv1d: nn.ConvTranspose1d, nn.Conv2d: nn.ConvTranspose2d, nn.Conv3d: nn.ConvTranspose3d}
_WIDEST_LOG_VARIANCE = 20.0


class BidirectionalVAE(nn.Module):
    """`encoder` is a Sequential of linear layers, convolutions, Flatten, Unflatten and activations. Its last layer is
    linear, and gives the latent's mean. `input_shape` is that of one input.

    The decoder runs it backwards, with biases of its own. The log-variance has a head that runs forwards only.
    With `tied=False` the decoder has weights of its own too. `cells` is that of `Latent`.
    """

    def __init__(
        self, encoder: nn.Sequential, input_shape: Sequence[int], *, tied: bool = True, cells: int = 1
    ) -> None:
        super().__init__()
        if not isinstance(encoder, nn.Sequential) or not len(encoder) or type(encoder[-1]) is not nn.Linear:
            raise InputError("the encoder must be a Sequential whose last layer is the Linear one that gives the means")
        encoder = copied(encoder)
        head: Any = encoder[-1]
        self.encoder = encoder[:-1]
        self.mean = head
        self.log_variance = copy.deepcopy(head)
        nn.init.zeros_(self.log_variance.weight)
        self.latent = Latent(head.out_features, cells).to(head.weight)
        self.decoder = _backwards(encoder, head.weight.new_zeros(1, *input_shape), tied)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """The logits of a reconstruction, from one sample of the latent."""
        return self.decoder(self.latent(*self.encode(x)))

    def encode(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The latent's means and standard deviations."""
        hidden = self.encoder(x)
        return self.mean(hidden), (
            self.log_variance(hidden).clamp(-_WIDEST_LOG_VARIANCE, _WIDEST_LOG_VARIANCE) / 2
        ).exp()

    def generate(self, count: int) -> torch.Tensor:
        """The logits of samples from the prior."""
        zeros = next(self.parameters()).new_zeros(count, self.latent.size)
        return self.decoder(self.latent(zeros, zeros + 1))


def _backwards(encoder: nn.Sequential, x: torch.Tensor, tied: bool) -> nn.Sequential:
    steps = []
    for name, module in encoder._modules.items():
        assert module is not None
        try:
            with torch.no_grad():
                y = module(x)
        except (RuntimeError, ValueError) as error:
            raise InputError(f"layer {name!r} cannot take an input of shape {tuple(x.shape[1:])}: {error}") from None
        step: Any = _reverse(module, name, x.shape[1:], y.shape[1:])
        if hasattr(step, "weight"):
            step.weight = module.weight if tied else copy.deepcopy(module.weight)
        steps.append(step.to(x))
        x = y
    return nn.Sequential(*reversed(steps))


def _reverse(module: Any, name: str, before: torch.Size, after: torch.Size) -> nn.Module:
    if type(module) is nn.Linear:
        return TransposedLinear(module.weight)
    if type(module) in _TRANSPOSES and module.padding_mode == "zeros" and not isinstance(module.padding, str):
        parts = zip(
            before[1:], after[1:], module.stride, module.padding, module.dilation, module.kernel_size, strict=True
        )
        more = [n - ((m - 1) * stride - 2 * pad + gap * (size - 1) + 1) for n, m, stride, pad, gap, size in parts]
        sizes = module.out_channels, module.in_channels, module.kernel_size, module.stride, module.padding
        transpose = nn.utils.skip_init(_TRANSPOSES[type(module)], *sizes, more, module.groups, dilation=module.dilation)
        nn.init.zeros_(transpose.bias)
        return transpose
    if isinstance(module, nn.Flatten | nn.Unflatten):
        return nn.Sequential(nn.Flatten(), nn.Unflatten(1, before))
    if before == after and not module.state_dict():
        return copy.deepcopy(module)
    raise InputError(
        f"layer {name!r} ({type(module).__name__}) cannot run backwards; use linear layers, convolutions whose padding "
        "is a number of zeros, Flatten and activations"
    )
