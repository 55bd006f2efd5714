"""Sentiment, by a small Transformer."""

import torch
from torch import nn

from analogbnn.tasks.classification import Classification
from analogbnn.training.loop import Training
from analogbnn.training.splits import Problem
from analogbnn.zoo.model import Model
from analogbnn.zoo.model_options import Options
from analogbnn.zoo.sst2.sst2_data import LONGEST, PADDING, WORDS, load_sst2

_WIDTH = 64


class _Reader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, _WIDTH), nn.Embedding(LONGEST, _WIDTH)
        nn.init.normal_(self.words.weight, std=0.05)
        nn.init.normal_(self.places.weight, std=0.02)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(_WIDTH, 4, 2 * _WIDTH, dropout=0.0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.norm, self.head = nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 2)

    def forward(self, sentences: torch.Tensor) -> torch.Tensor:
        sentences = sentences[:, : int((sentences != PADDING).sum(1).max())]
        places = torch.arange(sentences.shape[1], device=sentences.device)
        padded = sentences == PADDING
        x = self.words(sentences) + self.places(places.expand_as(sentences))
        for block in self.blocks:
            x = block(x, src_key_padding_mask=padded)
        return self.head(self.norm(x).masked_fill(padded[..., None], 0).sum(1) / (~padded).sum(1, keepdim=True))


def make(name: str, options: Options) -> Model:
    return Model(
        name=name,
        description="A Transformer of 2 layers and width 64 on SST-2 (Socher et al. 2013), tested on its "
        "development set.",
        load=lambda given: Problem(Classification(), load_sst2(given)),
        build=_Reader,
        training=Training(epochs=3, batch_size=256, learning_rate=5e-3, kl_weight=0.03, epochs_a_check=3),
        initial_std=0.01,
        prior_std=0.1,
    )
