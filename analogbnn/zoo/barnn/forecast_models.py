"""BARNN on sums of sinusoids, a Lorenz system, and on three PDEs."""

from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import Field
from torch import nn

from analogbnn.training.loop import Training
from analogbnn.training.splits import Problem
from analogbnn.zoo.barnn.barnn import Barnn
from analogbnn.zoo.barnn.forecasting import Forecasting
from analogbnn.zoo.barnn.waves import HORIZON, POINTS, WINDOW, load_equation, load_lorenz, load_sines
from analogbnn.zoo.model import Model, perceptron, refuse_data
from analogbnn.zoo.model_options import Options
from devices.settings import Settings

FEATURES = 8
_CHOSEN: dict[str, dict[str, Any]] = {"lorenz": {"kl": 1e-6}}  # on validation data
_CHANGES = {"burgers": 0.01, "kdv": 0.01, "ks": 0.1}  # about a step's, in root mean square


class _Spectral(nn.Module):
    """Mixes the channels of each low mode. It is deterministic and digital."""

    def __init__(self, width: int, modes: int) -> None:
        super().__init__()
        self.mixing = nn.Parameter(torch.randn(modes, width, width, 2) / (2 * width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        low = torch.fft.rfft(x, dim=1)[:, : len(self.mixing)].transpose(0, 1)
        return torch.fft.irfft((low @ torch.view_as_complex(self.mixing)).transpose(0, 1), x.shape[1], dim=1)


class FourierOperator(nn.Module):
    """A Fourier neural operator (Li et al. 2021), from a periodic field of (batch, points) to the next state, by its
    increment in units of `change`. The linear layers are pointwise."""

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


class Variant(Settings):
    """`kl` weighs the tVAMP prior. `large` is for a GPU."""

    alpha: Literal["encoded", "constant"] = "encoded"
    prior: Literal["batch", "running"] = "batch"
    relative_std: float = Field(default=0.2, gt=0)
    kl: float = Field(default=1.0, ge=0)
    large: bool = False

    def around(self, network: nn.Module, encoder: nn.Module) -> Barnn:
        choices: dict[str, Any] = {"relative_std": self.relative_std, "prior": self.prior}
        seed = int(torch.randint(2**62, ()))
        if self.alpha == "constant":
            return Barnn(network, **choices, seed=seed)
        return Barnn(network, nn.Sequential(encoder, nn.Tanh()), FEATURES, **choices, seed=seed)


class NextValue(nn.Module):
    """Moves the window on by one value."""

    def __init__(self, activation: Any = nn.GELU) -> None:
        super().__init__()
        self.layers = perceptron((WINDOW, 64, 64, 1), activation)

    def forward(self, window: torch.Tensor) -> torch.Tensor:
        return torch.cat([window[:, 1:], window[:, -1:] + 0.25 * self.layers(window)], dim=1)


class NextState(nn.Module):
    """One step of the Lorenz system, by its increment."""

    def __init__(self, activation: Any = nn.GELU) -> None:
        super().__init__()
        self.layers = perceptron((3, 64, 64, 3), activation)

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        return state + 0.25 * self.layers(state)


class _Magnitudes(nn.Module):
    """Of a field's lowest modes, which do not change when it is shifted."""

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        return torch.fft.rfft(state, norm="forward")[:, 1:17].abs()


def make(name: str, options: Options) -> Model:
    variant = Variant.model_validate(_CHOSEN.get(name, {}) | options.settings())
    small = name not in _CHANGES
    width, depth, epochs = (64, 8, 200) if variant.large else (16, 3, 8 if small else 12)
    step, size = (NextValue, WINDOW) if name == "sine" else (NextState, 3)

    def build() -> nn.Module:
        if small:
            return variant.around(step(), nn.Linear(size, FEATURES))
        encoder = nn.Sequential(_Magnitudes(), nn.Linear(16, FEATURES))
        return variant.around(FourierOperator(width, depth, 32, _CHANGES[name]), encoder)

    def load(given: Path | None) -> Problem:
        refuse_data(name, given)
        data = load_sines() if name == "sine" else load_lorenz() if small else load_equation(name)
        stride = {"sine": WINDOW, "lorenz": 1}.get(name, POINTS // 16)
        return Problem(Forecasting(horizon=HORIZON, stride=stride, kl_weight=variant.kl), data)

    inner = (
        "a network with two hidden layers of 64"
        if small
        else f"a Fourier neural operator of {depth} layers, width {width} and 32 modes"
    )
    return Model(
        name=name,
        description=f"BARNN around {inner}, rolled out for {HORIZON} steps on generated {name} data.",
        load=load,
        build=build,
        training=Training(
            epochs=epochs, batch_size=125 if small else 32, learning_rate=1e-2, kl_weight=0, epochs_a_check=epochs
        ),
        initial_std=0.0,
        prior_std=1.0,
    )
