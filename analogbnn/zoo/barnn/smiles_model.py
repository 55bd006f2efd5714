"""BARNN around an LSTM that writes molecules."""

from typing import Any

import torch
from torch import nn

from analogbnn.training.loop import Training
from analogbnn.training.splits import Problem
from analogbnn.zoo.barnn.forecast_models import FEATURES, Variant
from analogbnn.zoo.barnn.molecules import Molecules, Writer
from analogbnn.zoo.barnn.smiles_data import TOKENS, load_smiles
from analogbnn.zoo.model import Model
from analogbnn.zoo.model_options import Options

_CHOSEN = {"kl": 1e-4, "relative_std": 0.1}


class _NextToken(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.tokens, self.lstm, self.head = (
            nn.Embedding(len(TOKENS), 16),
            nn.LSTMCell(16, width),
            nn.Linear(width, len(TOKENS)),
        )

    def forward(self, token: torch.Tensor, memory: Any) -> tuple[torch.Tensor, Any]:
        memory = self.lstm(self.tokens(token), memory)
        return self.head(memory[0]), memory


def make(name: str, options: Options) -> Model:
    variant = Variant.model_validate(_CHOSEN | options.settings())
    width, epochs = (1024, 20) if variant.large else (256, 10)
    return Model(
        name=name,
        description=f"BARNN around an LSTM of {width} units that writes SMILES, on molecules from ChEMBL 31.",
        load=lambda given: Problem(Molecules(kl_weight=variant.kl), load_smiles(given)),
        build=lambda: Writer(variant.around(_NextToken(width), nn.Embedding(len(TOKENS), FEATURES))),
        training=Training(epochs=epochs, learning_rate=2.5 / width, kl_weight=0),
        initial_std=0.0,
        prior_std=1.0,
    )
