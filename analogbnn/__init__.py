"""Bayesian neural networks on analog in-memory hardware."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from analogbnn.comparison.bound import pac_bayes
    from analogbnn.comparison.comparing import compare
    from analogbnn.deployment.deploying import deploy
    from analogbnn.deployment.diagnosis import diagnose
    from analogbnn.exchange.aihwkit_model import to_aihwkit
    from analogbnn.exchange.aihwkit_noise import card_from_aihwkit
    from analogbnn.exchange.chip_file import load_chip, save_chip
    from analogbnn.families.barnn import Barnn
    from analogbnn.families.bidirectional import BidirectionalVAE
    from analogbnn.families.consensus import CodeVAE
    from analogbnn.layers.cascade import weight_covariance
    from analogbnn.layers.choosing import placement
    from analogbnn.layers.conversion import to_bayesian
    from analogbnn.layers.holding import held
    from analogbnn.layers.latent import Latent
    from analogbnn.layers.network import kl, mean_weights
    from analogbnn.report.spectra import spectrum
    from analogbnn.tasks.autoencoding import Autoencoding
    from analogbnn.tasks.classification import Classification
    from analogbnn.tasks.forecasting import Forecasting
    from analogbnn.tasks.multimodal import Multimodal
    from analogbnn.tasks.regression import Regression

__all__ = [
    "Autoencoding",
    "Barnn",
    "BidirectionalVAE",
    "Classification",
    "CodeVAE",
    "Forecasting",
    "Latent",
    "Multimodal",
    "Regression",
    "card_from_aihwkit",
    "compare",
    "deploy",
    "diagnose",
    "held",
    "kl",
    "load_chip",
    "mean_weights",
    "pac_bayes",
    "placement",
    "save_chip",
    "spectrum",
    "to_aihwkit",
    "to_bayesian",
    "weight_covariance",
]

# Imported on first use: the commands that need no torch start seconds sooner.
_HOMES = {
    "Autoencoding": "tasks.autoencoding",
    "BidirectionalVAE": "families.bidirectional",
    "CodeVAE": "families.consensus",
    "Multimodal": "tasks.multimodal",
    "Barnn": "families.barnn",
    "Forecasting": "tasks.forecasting",
    "Latent": "layers.latent",
    "Classification": "tasks.classification",
    "Regression": "tasks.regression",
    "card_from_aihwkit": "exchange.aihwkit_noise",
    "load_chip": "exchange.chip_file",
    "save_chip": "exchange.chip_file",
    "to_aihwkit": "exchange.aihwkit_model",
    "compare": "comparison.comparing",
    "deploy": "deployment.deploying",
    "diagnose": "deployment.diagnosis",
    "held": "layers.holding",
    "pac_bayes": "comparison.bound",
    "placement": "layers.choosing",
    "spectrum": "report.spectra",
    "weight_covariance": "layers.cascade",
    "kl": "layers.network",
    "mean_weights": "layers.network",
    "to_bayesian": "layers.conversion",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'analogbnn' has no attribute {name!r}")
    return getattr(importlib.import_module(f"analogbnn.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
