"""An aihwkit noise model as a card's programming error and drift."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

import devices
from analogbnn.nn.randomness import forked_torch_generator
from devices import Device
from devices.cards.sections import Conductance, Curve, Programming, Relaxation
from devices.errors import InputError

_LEVELS, _DEVICES = 33, 20_000
_AGES = (1.0, 60.0, 3600.0, 86_400.0, 2_592_000.0, 31_536_000.0)
_MICRO = 1e-6


def card_from_aihwkit(noise_model: Any, card: Device, ages: Sequence[float] = _AGES, seed: int = 0) -> Device:
    """`card` with the conductance range, programming error and drift of any aihwkit `BaseNoiseModel`.

    The model is sampled, so that a subclass of the user's works too. `ages` are its inference times in seconds, and
    the ages of the card's table. Whatever read noise the model adds when it drifts is frozen there, so it becomes part
    of the drift's scatter; set its `read_noise_scale` to 0 to leave that out. A model that knows only some
    ages, as `ReRamWan2022NoiseModel` does, is by default sampled at those.
    """
    if not hasattr(noise_model, "apply_programming_noise_to_conductance") or not isinstance(card, Device):
        raise InputError("pass an aihwkit noise model, such as PCMLikeNoiseModel(), and a card from devices.load()")
    low, high = (float(getattr(noise_model.g_converter, name)) for name in ("g_min", "g_max"))
    if known := sorted(getattr(noise_model, "coeff_dic", ())):
        ages = known if ages is _AGES else ages
        if not {*ages} <= {*known}:
            raise InputError(f"this model knows only the `ages` {', '.join(f'{age:g}' for age in known)}")
    levels = np.linspace(low, high, _LEVELS)
    target = torch.tensor(levels, dtype=torch.float32)[:, None].repeat(1, _DEVICES)
    with forked_torch_generator(seed):
        errors = (noise_model.apply_programming_noise_to_conductance(target.clone()) - target).double().numpy()
        coefficients = noise_model.generate_drift_coefficients(target.clone())
        changes = [
            (noise_model.apply_drift_noise_to_conductance(target.clone(), coefficients, age) - target).double().numpy()
            for age in ages
        ]
        # Some models draw the whole error anew at each age, whatever was programmed.
        from_zero = noise_model.apply_drift_noise_to_conductance(torch.zeros_like(target), coefficients, ages[0])
        draws_anew = float(from_zero[-1].mean()) > high / 2

    def curve(values: np.ndarray) -> Curve:
        return Curve(conductance=tuple(levels * _MICRO), values=tuple(values * _MICRO))

    def shape_of(scatter: np.ndarray) -> devices.Shape:
        middle = scatter[_LEVELS // 2]
        return devices.fit(middle, detrend="none").shape if np.ptp(middle) else devices.Shape("gaussian")

    provenance: dict[str, Any] = {
        "origin": "simulated",
        "note": f"Sampled from aihwkit's {type(noise_model).__name__}.",
    }
    # aihwkit clips at zero, as programming here does again. The upper quantiles are untouched, so they give the std.
    shape = shape_of(errors)
    upper = np.linspace(0.6, 0.99, 40)

    def unclipped_std(scatter: np.ndarray) -> np.ndarray:
        return np.quantile(scatter, upper, axis=1).mean(0).clip(0) / shape.ppf(upper).mean()

    std = unclipped_std(errors)
    if draws_anew:  # the drift is then what its error has beyond the programming error
        moves = [(0 * std, np.sqrt((unclipped_std(change) ** 2 - std**2).clip(0))) for change in changes]
    else:
        moves = [(change.mean(1), change.std(1)) for change in changes]
    drift = Relaxation(
        shape=shape_of(changes[-1]),
        ages=tuple(ages),
        shift=tuple(curve(shift) for shift, _ in moves),
        std=tuple(curve(scatter) for _, scatter in moves),
        **provenance,
    )
    return card.replace(
        conductance=Conductance(minimum=low * _MICRO, maximum=high * _MICRO, **provenance),
        programming=Programming(shape=shape, std=curve(std), **provenance),
        drift=drift,
    )
