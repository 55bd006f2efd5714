"""What a model of transformers declares about itself. Any other model declares nothing."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from analogbnn.nn.batches import Inputs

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
