"""A model's inputs: a tensor, a tuple of arguments or a mapping of keywords. Only here is a batch sliced or moved.

Every tensor in it has the examples on its first axis. Anything else, such as None or a switch, is passed as it is.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from devices.errors import InputError

Inputs = Any


def as_inputs(
    given: object, network: nn.Module, name: str, cast: bool = False, least: torch.dtype | None = None
) -> Inputs:
    """Checked, with arrays, frames and lists of numbers as tensors of the network's type. With `cast`, tensors get that
    type too. It is at `least` as precise as a given one. `name` is the argument's."""
    dtype = next((each.dtype for each in network.parameters() if each.is_floating_point()), torch.float32)
    dtype = torch.promote_types(dtype, least or dtype)

    def as_tensor(value: Any) -> Any:
        if isinstance(value, torch.Tensor) and not cast:
            return value
        if not hasattr(value, "__array__") or np.isscalar(value):
            return value
        try:
            values = value.detach() if isinstance(value, torch.Tensor) else torch.tensor(np.asarray(value))
        except TypeError:
            raise InputError(f"{name} must hold numbers, not {np.asarray(value).dtype}") from None
        return values.to(dtype) if values.is_floating_point() else values

    inputs = _map_leaves(as_tensor, given)
    if isinstance(inputs, list | tuple) and not tensors_in(inputs):
        with contextlib.suppress(ValueError):  # rows of unequal length
            inputs = as_tensor(np.asarray(given))
    sizes = {len(each) for each in tensors_in(inputs)}
    if not sizes or sizes == {0}:
        raise InputError(
            f"{name} must hold at least one input, as a tensor, a tuple of arguments, a mapping of keywords or a "
            f"DataLoader; it is {'empty' if sizes else f'a {type(given).__name__} with no tensor of examples'}"
        )
    if len(sizes) > 1:
        raise InputError(f"each tensor of {name} must have the examples on its first axis; they have {sorted(sizes)}")
    return inputs


def call(network: nn.Module, inputs: Inputs) -> Any:
    if isinstance(inputs, Mapping):
        return network(**inputs)
    return network(*inputs) if isinstance(inputs, tuple | list) else network(inputs)


def tensors_in(inputs: Inputs) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    _map_examples(found.append, inputs)
    return found


def count(inputs: Inputs) -> int:
    return len(tensors_in(inputs)[0])


def values_an_example(inputs: Inputs) -> int:
    return sum(each[0].numel() for each in tensors_in(inputs))


def batch_size(inputs: Inputs, most: int, tokens: int, values: int) -> int:
    """The examples that go in one call: at `most` that many, with no more than that many tokens and values."""
    by_tokens = tokens // length if (length := tokens_an_example(inputs)) > 1 else most
    return max(1, min(most, by_tokens, values // max(1, values_an_example(inputs))))


def take(inputs: Inputs, index: torch.Tensor | slice) -> Inputs:
    """Those examples. A tensor of indices may repeat some, and gives a copy."""
    return _map_examples(lambda each: each[index], inputs)


def split(inputs: Inputs, size: int) -> Iterator[Inputs]:
    return (take(inputs, slice(start, start + size)) for start in range(0, count(inputs), size))


def joined(batches: Sequence[Inputs]) -> Inputs | None:
    """One batch of them all, or None if they differ in more than their examples, as padded sentences do."""
    layouts = {repr(_map_examples(lambda each: (each.shape[1:], each.dtype), batch)) for batch in batches}
    if len(layouts) > 1:
        return None
    wholes = map(torch.cat, zip(*map(tensors_in, batches), strict=True))
    return _map_examples(lambda _: next(wholes), batches[0])


def token_mask(inputs: Inputs) -> torch.Tensor | None:
    """Which of (examples, tokens) are no padding, from the keyword `attention_mask`. None if a decoder has as many
    tokens, since its reads could then not be told from the encoder's."""
    mask = _mask(inputs, "attention_mask")
    of_decoder = inputs.get("decoder_input_ids") if isinstance(inputs, Mapping) else None
    return None if mask is not None and getattr(of_decoder, "shape", None) == mask.shape else mask


def by_length(inputs: Inputs) -> torch.Tensor:
    """The examples' numbers, from the fewest tokens to the most. Batches in that order have little padding."""
    mask = _mask(inputs, "attention_mask")
    return torch.arange(count(inputs)) if mask is None else mask.sum(1).cpu().argsort(stable=True)


def in_order_of_length(inputs: Inputs) -> Inputs:
    return inputs if _mask(inputs, "attention_mask") is None else take(inputs, by_length(inputs))


def output_mask(inputs: Inputs) -> torch.Tensor | None:
    """Likewise, of the tokens that the outputs are for: a decoder's, if there is one."""
    has_decoder = isinstance(inputs, Mapping) and any(str(name).startswith("decoder_input") for name in inputs)
    return _mask(inputs, "decoder_attention_mask" if has_decoder else "attention_mask")


def _mask(inputs: Inputs, name: str) -> torch.Tensor | None:
    mask = inputs.get(name) if isinstance(inputs, Mapping) else None
    return mask != 0 if isinstance(mask, torch.Tensor) and mask.ndim == 2 else None


def tokens_an_example(inputs: Inputs) -> int:
    """With their padding. It is 1 for inputs that are no tokens."""
    mask = _mask(inputs, "attention_mask")
    first = tensors_in(inputs)[0] if mask is None else mask
    return max(1, first.shape[1]) if first.ndim == 2 and not first.is_floating_point() else 1


def used_columns(mask: torch.Tensor) -> slice:
    """From the first to the last token that any example of a batch has."""
    used = mask.any(0).nonzero()
    return slice(int(used.min()), int(used.max()) + 1) if len(used) else slice(None)


def fitted_to(mask: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    """The mask for values of (examples, tokens, ...), from a model that may have dropped the unused columns."""
    trimmed = mask if shape[:2] == mask.shape else mask[:, used_columns(mask)]
    return trimmed if shape[:2] == trimmed.shape else mask


def without_padding(x: torch.Tensor, inputs: Inputs) -> torch.Tensor:
    """A dense layer's input for that batch, as (reads, features), if it has a vector for each token."""
    if (mask := token_mask(inputs)) is None or not x.is_floating_point():
        return x
    if x.ndim == 3 and x.shape[:2] == (mask := fitted_to(mask, x.shape)).shape:
        return x[mask.to(x.device)]
    return x[mask.flatten().to(x.device)] if x.ndim == 2 and len(x) == mask.numel() else x


def place_of(network: nn.Module) -> torch.device | None:
    return next((each.device for each in itertools.chain(network.parameters(), network.buffers())), None)


def beside(network: nn.Module, inputs: Inputs, copy: bool = False) -> Inputs:
    """The batch, where the network's weights are. A model may work in place, so `copy` what is used again."""
    place = place_of(network)
    return _map_leaves(lambda each: each.to(place, copy=copy) if isinstance(each, torch.Tensor) else each, inputs)


def _map_examples(change: Callable[[torch.Tensor], Any], inputs: Inputs) -> Inputs:
    return _map_leaves(lambda each: change(each) if isinstance(each, torch.Tensor) and each.ndim else each, inputs)


def _map_leaves(change: Callable[[Any], Any], inputs: Inputs) -> Inputs:
    if isinstance(inputs, Mapping):
        return {key: _map_leaves(change, each) for key, each in inputs.items()}
    if isinstance(inputs, tuple | list):
        parts = [_map_leaves(change, each) for each in inputs]
        return getattr(inputs, "_make", type(inputs))(parts)  # a named tuple has _make
    return change(inputs)
