"""SST-2: the sentiment of sentences from film reviews."""

from collections import Counter
from pathlib import Path

import torch

from analogbnn.nn.examples import Examples
from analogbnn.training.splits import Shift, Splits
from analogbnn.zoo.datasets.archives import one_file
from analogbnn.zoo.datasets.sources import Download, Source, locate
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
