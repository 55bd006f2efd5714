"""A Fourier neural operator for one step of a periodic field (Li et al. 2021)."""

import torch
from torch import nn


class _Spectral(nn.Module):
    """Mixes the channels of each low mode. It is deterministic and digital."""

    def __init__(self, width: int, modes: int) -> None:
        super().__init__()
        self.mixing = nn.Parameter(torch.randn(modes, width, width, 2) / (2 * width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        low = torch.fft.rfft(x, dim=1)[:, : len(self.mixing)].transpose(0, 1)
        return torch.fft.irfft((low @ torch.view_as_complex(self.mixing)).transpose(0, 1), x.shape[1], dim=1)


class FourierOperator(nn.Module):
    """(batch, points) to the next state, by its increment in units of `change`. The linear layers are pointwise."""

    def __init__(self, width: int, depth: int, modes: int, change: float) -> None:
        super().__init__()
        self.lift = nn.Linear(1, width)
        self.project = nn.Linear(width, 1)
        self.change = change
        self.spectral = nn.ModuleList(_Spectral(width, modes) for _ in range(depth))
        self.pointwise = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        x = self.lift(state[..., None])
        for spectral, pointwise in zip(self.spectral, self.pointwise, strict=True):
            x = nn.functional.gelu(spectral(x) + pointwise(x))
        return state + self.change * self.project(x)[..., 0]
