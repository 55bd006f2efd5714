"""CoDE-VAE (arXiv 2505.01134): each modality is an expert on one latent, and their errors are correlated."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from analogbnn.nn.conversion.convert import copied
from analogbnn.nn.latent import Latent
from analogbnn.tasks.likelihoods import log_normal
from devices.errors import InputError
from devices.settings import unknown

FUSIONS, MOST_MODALITIES = ["consensus", "product", "mixture"], 12
_CLOSEST = 1e-4  # of rho to its ends, where float32 would cancel
_LEAST_NOISE = 0.05  # of standardised data; with less, a nearly constant feature would take over the likelihood


def consensus(
    means: torch.Tensor, stds: torch.Tensor, present: torch.Tensor, rho: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """The mean and std that M experts agree on, from (batch, experts, latents) and a mask of (batch, experts).

    With t = 1 / std and c = rho / (1 + (M - 1) rho), an expert's weight is t (t - c sum t) / (1 - rho), and may be
    negative. The variance is 1 over the weights' sum.
    """
    t = present[..., None] / stds
    count = present.sum(1).to(stds.dtype)[:, None, None]
    weights = t * (t - rho / (1 + (count - 1) * rho) * t.sum(1, keepdim=True)) / (1 - rho)
    return (weights * means).sum(1) / weights.sum(1), weights.sum(1).rsqrt()


class CodeVAE(nn.Module):
    """An input holds all modalities side by side, `widths` values of each, standardised. A modality's encoder gives
    `size` means and then `size` log-variances; its decoder gives the means of a Gaussian with one learned std.

    `fusion` is "consensus", with the error correlation `rho`, or a baseline: the "product" or the "mixture" of experts.
    `present` lists the modalities that are known; the columns of the others are not looked at.
    """

    subsets: torch.Tensor

    def __init__(
        self,
        encoders: Sequence[nn.Module],
        decoders: Sequence[nn.Module],
        widths: Sequence[int],
        size: int,
        *,
        rho: float = 0.4,
        fusion: str = "consensus",
        cells: int = 1,
    ) -> None:
        super().__init__()
        count = len(widths)
        if not 2 <= count == len(encoders) == len(decoders) <= MOST_MODALITIES:
            raise InputError(
                f"it takes 2 to {MOST_MODALITIES} modalities, with an encoder, a decoder and a width for each"
            )
        if not isinstance(rho, int | float | np.number) or not -1 / (count - 1) + _CLOSEST < float(rho) < 1 - _CLOSEST:
            raise InputError(
                f"for {count} modalities rho must lie between {-1 / (count - 1):.3g} and 1, not be {rho!r}"
            )
        if fusion not in FUSIONS:
            raise InputError(unknown("fusion", fusion, FUSIONS))
        self.encoders, self.decoders = (copied(nn.ModuleList(each)) for each in (encoders, decoders))
        self.widths = [*widths]
        self.fusion = fusion
        self.rho = float(rho) if fusion == "consensus" else 0.0
        self.latent = Latent(size, cells)
        self.log_noise = nn.Parameter(torch.zeros(count))
        self.subset_logits = nn.Parameter(torch.zeros(2**count - 1))
        self.register_buffer("subsets", (torch.arange(1, 2**count)[:, None] >> torch.arange(count) & 1).bool())
        like = next(self.encoders.parameters(), self.log_noise)
        self.to(like.device, like.dtype)

    def forward(self, x: torch.Tensor, present: Sequence[int] | None = None) -> torch.Tensor:
        """The means of all modalities, from one sample of the latent."""
        return self.decode(self.latent(*self.fuse(*self.experts(x, present))))

    def experts(self, x: torch.Tensor, present: Sequence[int] | None = None) -> tuple[torch.Tensor, ...]:
        """Means and stds of (batch, modalities, latents), and the mask of (batch, modalities)."""
        known = range(len(self.widths)) if present is None else present
        size = self.latent.size
        if not len(known) or not {*known} <= {*range(len(self.widths))}:
            raise InputError(
                f"present must list at least one modality, from 0 to {len(self.widths) - 1}; not {present!r}"
            )
        if x.shape[1:] != (sum(self.widths),):
            raise InputError(f"expected inputs of shape (batch, {sum(self.widths)}), not {tuple(x.shape)}")
        found = []
        for k, (encoder, view) in enumerate(zip(self.encoders, x.split(self.widths, dim=1), strict=True)):
            if k in known and not view.isfinite().all():
                raise InputError(
                    f"modality {k} holds NaN or infinite values; if it is missing, leave it out of present"
                )
            found.append(encoder(view) if k in known else x.new_zeros(len(x), 2 * size))
            if found[-1].shape != (len(x), 2 * size):
                raise InputError(
                    f"encoder {k} must give {2 * size} outputs, not a shape of {tuple(found[-1].shape[1:])}"
                )
        means, log_variances = torch.stack(found, dim=1).chunk(2, dim=2)
        mask = torch.tensor([k in known for k in range(len(found))], device=x.device).expand(len(x), -1)
        return means, (log_variances.clamp(-12, 12) / 2).exp(), mask

    def fuse(self, means: torch.Tensor, stds: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The Gaussian to draw the latent from. The mixture picks one of the experts, with torch's generator."""
        if self.fusion != "mixture":
            return consensus(means, stds, mask, self.rho)
        chosen = torch.rand_like(means[..., 0]).masked_fill(~mask, -1).argmax(1)
        rows = torch.arange(len(means), device=means.device)
        return means[rows, chosen], stds[rows, chosen]

    def decode(self, z: torch.Tensor) -> torch.Tensor:
        views = [decoder(z).flatten(1) for decoder in self.decoders]
        if (widths := [view.shape[1] for view in views]) != self.widths:
            raise InputError(f"the decoders give {widths} values, and the modalities have {self.widths}")
        return torch.cat(views, dim=1)

    @property
    def noise(self) -> torch.Tensor:
        """The likelihood's std for each column."""
        stds = self.log_noise.exp() + _LEAST_NOISE
        return torch.cat([std.expand(width) for std, width in zip(stds, self.widths, strict=True)])

    def log_weight(
        self, x: torch.Tensor, z: torch.Tensor, means: torch.Tensor, stds: torch.Tensor, mask: torch.Tensor
    ) -> torch.Tensor:
        """ln p(all modalities | z) p(z) / q(z | those in the mask)"""
        if self.fusion == "mixture":
            each = log_normal(z[:, None], means, stds).sum(2).masked_fill(~mask, -torch.inf)
            proposal = each.logsumexp(1) - mask.sum(1).log()
        else:
            proposal = log_normal(z, *self.fuse(means, stds, mask)).sum(1)
        return log_normal(x, self.decode(z), self.noise).sum(1) + log_normal(z).sum(1) - proposal
