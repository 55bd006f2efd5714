"""Texts as a Hugging Face model's inputs."""

import inspect
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from analogbnn.nn.batches import Inputs, by_length, take, used_columns
from analogbnn.nn.examples import Examples
from analogbnn.nn.outputs import NO_TARGET, is_multi_label, setting, with_decoder_inputs
from analogbnn.tasks.classification import Classification
from analogbnn.tasks.embeddings import Embeddings
from analogbnn.tasks.monte_carlo import draw
from analogbnn.training.splits import Shift
from analogbnn.zoo.hugging_face.class_names import class_numbers, label_sets, numbers
from analogbnn.zoo.hugging_face.text_table import read_text_table
from analogbnn.zoo.model_options import Options
from devices.errors import InputError
from devices.reading.formats.text import open_text

WINDOW, MOST_WINDOWS, MOST_ROWS, _LONGEST = 128, 128, 10_000, 512
_LATER_WINDOWS = 64
_TABLES, _PADDING_MAY_CHANGE = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls"), 1e-3
_CHARACTERS_A_TOKEN = 16  # more than any tokeniser's average


def labelled_texts(path: Path, network: Any, tokeniser: Any, options: Options) -> Examples:
    names = network.config.id2label
    has_several = is_multi_label(network) or (is_regression(network) and len(names) > 1)
    texts, labels, by_output = read_text_table(path, options.target, options.sheet, [*names.values()] * has_several)
    if is_multi_label(network):
        targets = numbers(by_output) if by_output else label_sets(labels, names)
        if not torch.isin(targets, torch.arange(2)).all():
            raise InputError("each label's column must hold 0 or 1")
        targets = targets.long()
    elif is_regression(network):
        if (targets := numbers(by_output or [labels])).shape[1] != len(names):
            raise InputError(
                f"the model predicts {len(names)} numbers, so it needs the columns {', '.join(names.values())}; "
                "or name them in `target`, between commas"
            )
    else:
        targets = class_numbers(labels, names)
    chosen = _at_most(path, len(labels))
    return _by_length(Examples(_tokenised(path, texts, chosen, network, tokeniser), targets[chosen]))


def text_pairs(path: Path, network: Any, tokeniser: Any, options: Options) -> Examples:
    """A source, and the text that an encoder-decoder should write for it."""
    texts, labels, _ = read_text_table(path, options.target, options.sheet)
    chosen = _at_most(path, len(labels), MOST_WINDOWS * 4)
    inputs = _padded(path, tokeniser, network, "right", *([column[k] for k in chosen.tolist()] for column in texts))
    written = _padded(path, tokeniser, network, "right", text_target=[labels[k] for k in chosen.tolist()])
    targets = written["input_ids"].masked_fill(written["attention_mask"] == 0, NO_TARGET)
    sources = {name: inputs[name] for name in ("input_ids", "attention_mask")}
    return Examples(*with_decoder_inputs(network, sources, targets))


def lines(path: Path, network: Any, tokeniser: Any, options: Options) -> Examples:
    """The texts of a table with labels, or else each line of a text file."""
    if path.suffix.lower() in _TABLES:
        texts = read_text_table(path, options.target, options.sheet, needs_labels=False).texts
    else:
        texts = [[line.strip() for line in _text_of(path, MOST_ROWS * _LONGEST).splitlines() if line.strip()]]
    if len(texts[0]) < 2:
        raise InputError("it needs at least two texts")
    return _by_length(Examples(_tokenised(path, texts[:1], _at_most(path, len(texts[0])), network, tokeniser)))


def is_regression(network: Any) -> bool:
    """As transformers decides it."""
    kind = network.config.problem_type
    return kind == "regression" or (kind is None and len(network.config.id2label) == 1)


def _at_most(path: Path, rows: int, most: int = MOST_ROWS) -> torch.Tensor:
    if rows > most:
        warnings.warn(f"{path}: a random {most:,} of its {rows:,} rows are used", stacklevel=2)
    return torch.randperm(rows, generator=torch.Generator().manual_seed(0))[:most].sort().values


def _by_length(examples: Examples) -> Examples:
    return examples[by_length(examples.inputs)]


def _tokenised(path: Path, texts: list[list[str]], chosen: torch.Tensor, network: Any, tokeniser: Any) -> Inputs:
    """Padded on the side that leaves the shortest text's outputs as they are."""
    columns = [[column[k] for k in chosen.tolist()] for column in texts]
    task = Embeddings() if network.base_model is network else Classification(one_logit=True)
    for side in ("right", "left"):
        inputs = _for(network, _padded(path, tokeniser, network, side, *columns))
        lengths = inputs["attention_mask"].sum(1)
        both = take(inputs, torch.stack([lengths.argmin(), lengths.argmax()]))
        alone = {name: each[:1, both["attention_mask"][0] != 0] for name, each in both.items()}
        alone.pop("position_ids", None)
        padded, unpadded = (draw(network, each, 1, task, 0)["outputs"][0] for each in (both, alone))
        if np.abs(padded - unpadded).max() <= _PADDING_MAY_CHANGE * np.abs(unpadded).max():
            return inputs
    warnings.warn("padding changes this model's outputs, so its scores are those of padded batches", stacklevel=2)
    return _for(network, _padded(path, tokeniser, network, tokeniser.padding_side, *columns))


def _padded(path: Path, tokeniser: Any, network: Any, side: str, *texts: list[str], **more: Any) -> Any:
    """A model that has no padding token pads with the one that ends a text, which the mask hides."""
    if tokeniser.pad_token is None:
        tokeniser.pad_token = tokeniser.eos_token or tokeniser.unk_token
    if tokeniser.pad_token is None:
        raise InputError("the model's tokeniser has no padding token, so texts cannot be put in batches")
    if setting(network, "pad_token_id") is None:
        network.config.pad_token_id = tokeniser.pad_token_id
    longest = min(_LONGEST, tokeniser.model_max_length, _positions(network))
    settings = {"padding_side": side, "max_length": longest, "return_tensors": "pt", "return_attention_mask": True}
    inputs = tokeniser(*texts, padding=True, truncation=True, **settings, **more)
    if cut := int((inputs["attention_mask"].sum(1) == longest).sum()):
        warnings.warn(f"{path}: {cut:,} texts reach the limit of {longest} tokens, and are cut there", stacklevel=2)
    return inputs


def _text_of(path: Path, characters: int) -> str:
    if path.is_dir():
        raise InputError("it is a folder, and the model takes one text file")
    with open_text(path) as file:
        text = file.read(characters).removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}")
    if "\0" in text:
        raise InputError("it is no text")
    return text


def windows(path: Path, network: Any, tokeniser: Any, options: Options) -> Examples:
    """The start of the text."""
    found = _windows(path, network, tokeniser)
    if len(found) > MOST_WINDOWS:
        warnings.warn(f"{path}: its first {found.targets[:MOST_WINDOWS].numel():,} tokens are used", stacklevel=2)
    return found[:MOST_WINDOWS]


def later_windows(path: Path, network: Any, tokeniser: Any) -> Examples | None:
    """What follows the `windows`, to calibrate on, if the text is long enough."""
    later = _windows(path, network, tokeniser)[MOST_WINDOWS:]
    return later if len(later) == _LATER_WINDOWS else None


def _windows(path: Path, network: Any, tokeniser: Any) -> Examples:
    """They do not overlap. Each starts with what the tokeniser puts before a text."""
    most = MOST_WINDOWS + _LATER_WINDOWS
    text = _text_of(path, WINDOW * most * _CHARACTERS_A_TOKEN)
    tokens = tokeniser(text, add_special_tokens=False, verbose=False)["input_ids"]
    marked = tokeniser(text[:100], return_special_tokens_mask=True)
    first = marked["input_ids"][: [*marked["special_tokens_mask"], 0].index(0)]
    size = min(WINDOW, _positions(network)) - len(first)
    if len(tokens) < 2 * size:
        raise InputError(f"it has {len(tokens)} tokens, and needs at least {2 * size}")
    starts = range(0, min(len(tokens) // size, most) * size, size)
    ids = torch.tensor([first + tokens[start : start + size] for start in starts])
    return Examples(_for(network, {"input_ids": ids, "attention_mask": torch.ones_like(ids)}), ids)


def trim_padding(network: Any, arguments: tuple, keywords: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
    """A hook that drops the columns which are padding in a whole batch."""
    if (mask := keywords.get("attention_mask")) is None:
        return arguments, keywords
    kept = used_columns(mask)
    by_token = {name: each for name, each in keywords.items() if getattr(each, "shape", None) == mask.shape}
    return arguments, keywords | {name: each[:, kept] for name, each in by_token.items()}


def _positions(network: Any) -> int:
    """RoBERTa's table starts after the padding's number. XLNet says -1 for no limit."""
    limit = setting(network, "max_position_embeddings") or -1
    return limit - 2 if limit > 0 else _LONGEST


def _for(network: Any, inputs: Any) -> dict[str, torch.Tensor]:
    """The keywords that the model takes. With its own positions each example reads the position embedding itself, as
    on a chip, so that samples can be drawn in batches. They are given only if that changes no output."""
    taken = inspect.signature(network.forward).parameters
    inputs = {name: values for name, values in inputs.items() if name in taken or name == "attention_mask"}
    ids = inputs["input_ids"]
    numbered = inputs | {"position_ids": torch.arange(ids.shape[1]).expand_as(ids)}
    if "position_ids" not in taken or not inputs["attention_mask"][:, 0].all():
        return inputs
    with torch.no_grad():
        plain, given = (
            network(**{name: values[:2] for name, values in each.items()})[0] for each in (inputs, numbered)
        )
    return numbered if torch.equal(plain, given) else inputs


def shuffled_tokens(tokeniser: Any) -> Shift:
    """Each token comes from a random place in any of the texts. Special ones stay, since a model may look for them."""

    def shuffled(inputs: Inputs, generator: torch.Generator) -> Inputs:
        ids = inputs["input_ids"].clone()
        ordinary = (inputs["attention_mask"] != 0) & ~torch.isin(ids, ids.new_tensor(tokeniser.all_special_ids))
        ids[ordinary] = ids[ordinary][torch.randperm(int(ordinary.sum()), generator=generator)]
        return inputs | {"input_ids": ids}

    return Shift("test texts with their tokens shuffled among all of them", shuffled)
