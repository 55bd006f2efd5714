"""Keeping the test inputs out of the calibration inputs. A mapping errs less on those that it was fitted to."""

import hashlib

import torch

from analogbnn.nn.batches import tensors_in, token_mask
from analogbnn.nn.examples import Data, Examples, Stream


def without_test_inputs(typical: Data, test: Data) -> Data | None:
    """None unless most of them are left."""
    tested = {key for part in test.parts() for key in _keys(part)}

    def places_of_others(part: Examples) -> torch.Tensor:
        return torch.tensor([key not in tested for key in _keys(part)]).nonzero()[:, 0]

    left = sum(len(places_of_others(part)) for part in typical.parts())
    if left == len(typical):
        return typical
    if 2 * left <= len(typical):
        return None
    if isinstance(typical, Examples):
        return typical[places_of_others(typical)]
    return Stream(lambda seed: (part[kept] for part in typical.parts(seed) if len(kept := places_of_others(part))))


def _keys(part: Examples) -> list[bytes]:
    """One for each input, whatever its type and its padding."""
    mask = token_mask(part.inputs)
    digests = [hashlib.sha256() for _ in range(len(part))]
    for values in tensors_in(part.inputs):
        is_by_token = mask is not None and values.shape[:2] == mask.shape
        for number, row in enumerate(values.detach().cpu()):
            tokens = row[mask[number].cpu()] if mask is not None and is_by_token else row
            digests[number].update(tokens.to(torch.float32).numpy().tobytes())
    return [digest.digest() for digest in digests]
