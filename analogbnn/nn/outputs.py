"""A model's output: a tensor, a tuple that starts with one, or a mapping with `logits`. A model of transformers also
declares what it is for."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from analogbnn.nn.batches import Inputs, call, count
from devices.errors import InputError

NO_TARGET = -100  # torch's ignore_index


def setting(network: nn.Module, name: str) -> Any:
    return getattr(getattr(network, "config", None), name, None)


def writes_text(network: nn.Module) -> bool:
    can_generate = getattr(network, "can_generate", None)
    return setting(network, "model_type") is not None and callable(can_generate) and bool(can_generate())


def is_multi_label(network: nn.Module) -> bool:
    return setting(network, "problem_type") == "multi_label_classification"


def with_decoder_inputs(network: nn.Module, inputs: Inputs, labels: torch.Tensor | None) -> tuple[Inputs, Any]:
    """An encoder-decoder's labels as its decoder's own tokens, after the one that it starts with. The targets are those
    tokens too, as for any language model. Labels that are not the next tokens of given decoder inputs stay apart."""
    is_encoder_decoder = setting(network, "is_encoder_decoder") and writes_text(network)
    if not (is_encoder_decoder and labels is not None and labels.ndim == 2 and not labels.is_floating_point()):
        return inputs, labels
    keywords = dict(inputs) if isinstance(inputs, Mapping) else {str(network.main_input_name): inputs}
    labels = labels.long()
    filled = labels.masked_fill(labels == NO_TARGET, setting(network, "pad_token_id") or 0)
    if (given := keywords.get("decoder_input_ids")) is not None:
        if given.shape != labels.shape or ((given[:, 1:] != filled[:, :-1]) & (labels[:, :-1] != NO_TARGET)).any():
            return inputs, labels
    elif hasattr(network, "prepare_decoder_input_ids_from_labels"):
        given = network.prepare_decoder_input_ids_from_labels(labels=labels)  # type: ignore[operator]
    else:
        given = nn.functional.pad(filled[:, :-1], (1, 0), value=setting(network, "decoder_start_token_id") or 0)
    targets = nn.functional.pad(labels, (1, 0), value=NO_TARGET)
    before_the_end = (targets != NO_TARGET).flip(1).cummax(1).values.flip(1)
    before_the_end[:, 0] = True
    keywords["decoder_input_ids"] = torch.cat([given, filled[:, -1:].to(given)], dim=1)
    keywords["decoder_attention_mask"] = before_the_end.to(given)
    return keywords, targets


def output_of(network: nn.Module, inputs: Inputs) -> torch.Tensor:
    """The network's output as (inputs, coordinates)."""
    size = count(inputs)
    return main_output(call(network, inputs), size).reshape(size, -1)


def main_output(output: object, inputs: int) -> torch.Tensor:
    if caution := about_other_outputs(output):
        warnings.warn(caution, stacklevel=1)
    main, *_ = _candidates(output) or [None]
    if not isinstance(main, torch.Tensor) or _is_one_for_each(output, inputs):
        raise InputError(_how_to_wrap(output, main))
    if main.shape[:1] == (inputs,):
        return main
    if inputs == 1:
        return main[None]  # the model squeezed its output
    remedy = "a tensor with a row for each input"
    if inputs in main.shape:
        remedy = f"outputs.movedim({main.shape.index(inputs)}, 0), as a sequence model with time first needs"
    raise InputError(
        f"for {inputs} inputs the network gives a tensor of shape {tuple(main.shape)}, and its first axis must count "
        f"them. Wrap the model in a module whose forward returns {remedy}"
    )


def _is_one_for_each(output: object, inputs: int) -> bool:
    """As a detector's list of each image's boxes is."""
    if not (isinstance(output, list) and len(output) == inputs > 1):
        return False
    return not all(isinstance(each, torch.Tensor) and each.shape[:1] == (inputs,) for each in output[:1])


def _how_to_wrap(output: object, main: object) -> str:
    if isinstance(output, list | tuple) and isinstance(main, Mapping):
        key = next(iter(main), "scores")
        found, remedy = "a dict for each input", f"torch.stack([each[{key!r}] for each in outputs])"
    elif isinstance(main, torch.Tensor):
        found, remedy = "a list with a tensor for each input", "torch.stack(outputs)"
    else:
        found, remedy = f"a {type(output).__name__}", "that tensor"
    return (
        f"the network returns {found}, and must return a tensor with a row for each input, a tuple that starts with "
        f"one, or a mapping that has one as 'logits'. Wrap the model in a module whose forward returns {remedy}, with "
        "as many values for every input"
    )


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
