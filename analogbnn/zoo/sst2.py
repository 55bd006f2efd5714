"""Sentiment, by a small Transformer."""

from collections import Counter
from pathlib import Path

import torch
from torch import nn

from analogbnn.nn.examples import Examples
from analogbnn.tasks.classification import Classification
from analogbnn.training.loop import Training
from analogbnn.training.splits import Problem, Shift, Splits
from analogbnn.zoo.datasets.sources import Download, Source, locate, one_file
from analogbnn.zoo.model import Model
from analogbnn.zoo.model_options import Options
from devices.errors import InputError

WORDS, LONGEST = 12_000, 56
PADDING, UNKNOWN = 0, 1
SOURCE = Source(
    "sst2",
    "The Stanford Sentiment Treebank is by Socher et al. (2013). This is GLUE's copy.",
    {
        "SST-2.zip": Download(
            "https://dl.fbaipublicfiles.com/glue/data/SST-2.zip", "md5:9f81648d4199384278b86e315dac217c"
        )
    },
)
_WIDTH = 64


def load_sst2(given: Path | None) -> Splits:
    """Sentences as padded word numbers. The test set's labels are not public, so the development set stands for it.

    Every fortieth training phrase is for validation. Phrases overlap, so validation scores are too kind.
    """
    root = locate(SOURCE, given)
    known, test = (_sentences(root, name) for name in ("train.tsv", "dev.tsv"))
    train = [each for k, each in enumerate(known) if k % 40]
    validation = known[::40]
    common = Counter(word for words, _ in train for word in words).most_common(WORDS - 2)
    numbers = {word: k for k, (word, _) in enumerate(common, start=2)}

    def encoded(sentences: list[tuple[list[str], int]]) -> Examples:
        rows = [
            [numbers.get(word, UNKNOWN) for word in words] + [PADDING] * (LONGEST - len(words))
            for words, _ in sentences
        ]
        return Examples(torch.tensor(rows, dtype=torch.int32), torch.tensor([label for _, label in sentences]))

    shift = Shift("test sentences with every word replaced by a random one of the vocabulary", _random_words)
    lengths = torch.tensor([len(words) for words, _ in train])
    return Splits(encoded(train), encoded(validation), encoded(test), shift=shift, lengths=lengths)


def _sentences(root: Path, name: str) -> list[tuple[list[str], int]]:
    """Quotation marks are part of the text."""
    member = one_file(root, name.__eq__, name)
    found = []
    for number, line in enumerate(member.content.decode("utf-8-sig", "replace").lower().split("\n"), start=1):
        sentence, _, label = line.strip().rpartition("\t")
        if label in ("0", "1") and sentence.strip():
            found.append((sentence.split()[:LONGEST], int(label)))
        elif line.strip() and (found or label != "label"):
            raise InputError(f"{member.place}: line {number} is not a sentence, a tab, and 0 or 1")
    return found


def _random_words(sentences: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return torch.randint(2, WORDS, sentences.shape, generator=generator, dtype=sentences.dtype) * (sentences != PADDING)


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
