"""What the user may say about a model, beside its name."""

import os
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from analogbnn.nn.conversion.selection import Names
from devices.errors import InputError
from devices.settings import Settings, with_plain_keys

UCI_SPLITS = 20
POSTERIORS = ("laplace", "none")


class Options(Settings):
    """`rank` is as typed: `16`, `0.9`, or `hidden1=16,hidden2=0.9`. `bayesian` holds names or patterns of layers.

    `set` holds a family's own settings, each as `key=value`. `posterior` is laplace, none or a file of stds.
    """

    data: Path | None = None
    target: str | None = None
    task: Literal["classification", "regression"] | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    split: int | None = Field(default=None, ge=0, lt=UCI_SPLITS)
    rank: str | None = None
    start: Literal["svd", "fresh"] | None = None
    bayesian: Names = None
    set: Names = None
    posterior: str | None = None
    calibration: Path | None = None

    @field_validator("rank", "target", mode="before")
    @classmethod
    def _as_text(cls, given: Any) -> Any:
        return str(given) if isinstance(given, int | float) else given

    @field_validator("posterior", mode="before")
    @classmethod
    def _a_word_or_a_file(cls, given: Any) -> Any:
        if not isinstance(given, str) or given.strip().lower() in POSTERIORS:
            return given.strip().lower() if isinstance(given, str) else given
        if not os.path.isfile(given):  # noqa: PTH113
            raise InputError(f"it is laplace, none, or a safetensors file of stds; there is no file {given!r}")
        return given

    def settings(self) -> dict[str, str]:
        pairs = [each.split("=") for text in self.set or () for each in text.split(",")]
        if any(len(pair) != 2 for pair in pairs):
            raise InputError(f"`set` takes KEY=VALUE, not {', '.join(self.set or ())!r}")
        return with_plain_keys({key: value.strip() for key, value in pairs})

    def ranks(self) -> int | float | dict[str, int | float] | None:
        if self.rank is None or self.rank.strip().lower() in ("off", "full"):
            return None
        try:
            if "=" not in self.rank:
                return _number(self.rank)
            return {name.strip(): _number(value) for name, value in (each.split("=") for each in self.rank.split(","))}
        except ValueError:
            raise InputError(f"`rank` takes 16, 0.9 or hidden1=16,hidden2=8; not {self.rank!r}") from None


def _number(text: str) -> int | float:
    return float(text) if "." in text else int(text)
