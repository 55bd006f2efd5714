"""A model's output: a tensor, a tuple that starts with one, or a mapping with `logits`."""

import warnings
from collections.abc import Mapping

import torch
from torch import nn

from analogbnn.nn.batches import Inputs, call, count
from devices.errors import InputError


def output_of(network: nn.Module, inputs: Inputs) -> torch.Tensor:
    """The network's output as (inputs, coordinates)."""
    size = count(inputs)
    return main_output(call(network, inputs), size).reshape(size, -1)


def main_output(output: object, inputs: int) -> torch.Tensor:
    if caution := about_other_outputs(output):
        warnings.warn(caution, stacklevel=1)
    main, *_ = _candidates(output) or [None]
    if inputs == 1 and isinstance(main, torch.Tensor) and main.shape[:1] != (1,):
        return main[None]  # the model squeezed its output
    if not isinstance(main, torch.Tensor) or main.shape[:1] != (inputs,):
        raise InputError(
            "the network must return a tensor with a row for each input, a tuple that starts with one, or a mapping "
            "that has one as 'logits'"
        )
    return main


def about_other_outputs(output: object) -> str | None:
    """A caution if the first value is not all that the network says of each input. A scalar, such as a KL, is not."""
    values = _candidates(output)
    if not any(isinstance(each, tuple | list | Mapping) or getattr(each, "ndim", 0) for each in values[1:]):
        return None
    return (
        f"The network returns {len(values)} values, and only the first is trained on and compared. "
        "If the others count, join them with torch.cat."
    )


def _candidates(output: object) -> list[object]:
    if isinstance(output, Mapping):
        for name in ("logits", "last_hidden_state"):
            if name in output:
                return [output[name]]
        return [each for each in output.values() if getattr(each, "ndim", 0)]
    if hasattr(output, "logits"):
        return [output.logits]
    return [*output] if isinstance(output, tuple | list) else [output]
