"""Activation checkpointing: a forward that is run again for its gradients must draw the same noise.

Torch restores only its global generator for that. So within a checkpoint each call of a layer takes a tag from that
generator, as dropout takes its mask, and notes its own stream's state under the tag.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils import checkpoint

from devices.errors import InputError

_MOST_CALLS = 10_000  # of one layer, whose backward pass is still to come
_RECOMPUTING = {"backward", "recompute_fn"}  # in torch.utils.checkpoint, with and without use_reentrant


class Replays:
    """The states of one layer's stream before its checkpointed calls."""

    def __init__(self) -> None:
        self.states: dict[int, Any] = {}
        self.replayed: set[int] = set()

    @contextmanager
    def same_noise(self, get_state: Callable[[], Any], set_state: Callable[[Any], None]) -> Iterator[None]:
        callers = _callers_in_checkpoint()
        if not callers & _RECOMPUTING:
            if callers:
                self._note(_tag(), get_state())
            yield
            return
        if (tag := _tag()) not in self.states:
            raise InputError("its noise cannot be drawn again for checkpointing; leave preserve_rng_state=True")
        self.replayed.add(tag)
        now = get_state()
        set_state(self.states[tag])
        try:
            yield
        finally:
            set_state(now)

    def _note(self, tag: int, state: Any) -> None:
        while self.replayed:
            del self.states[self.replayed.pop()]
        self.states[tag] = state
        if len(self.states) > _MOST_CALLS:
            del self.states[next(iter(self.states))]


def _tag() -> int:
    return int(torch.randint(2**62, ()))


def _callers_in_checkpoint() -> set[str]:
    frame = inspect.currentframe()
    names = set()
    while frame := frame and frame.f_back:
        if frame.f_code.co_filename == checkpoint.__file__:
            names.add(frame.f_code.co_name)
    return names
