"""The choices that a fit takes."""

from typing import Literal

from pydantic import Field, field_validator

from devices.cards.sections import Origin
from devices.errors import InputError
from devices.fitting.candidates import CANDIDATES
from devices.settings import Settings, unknown


class Options(Settings):
    """kind: what was measured.
    family: a family to use in place of the best.
    detrend, window: when to remove drift and jumps, and the number of reads beyond which a change counts as one.
    settle: reads to drop from the start of each trace.
    cell_kind: the card's kind, in place of the one that the states suggest.
    std_curve: let the std follow conductance even with one cell a state.
    levels: how many conductances a device can be set to.
    cell_output: for products, the ideal output of one cell at full conductance and full input.
    origin: where the readings came from, for the card.
    """

    kind: Literal["read-noise", "programming", "relaxation", "pulse-ramp", "iv-sweep", "products"] = "read-noise"
    family: str | None = None
    detrend: Literal["auto", "always", "none"] = "auto"
    window: int | None = Field(default=None, ge=20)
    settle: int = Field(default=0, ge=0)
    cell_kind: Literal["tunable", "intrinsic"] | None = None
    std_curve: bool = False
    levels: int | None = Field(default=None, ge=2, le=2**24)
    origin: Origin = "measured"
    name: str | None = None
    seed: int = Field(default=0, ge=0)
    cell_output: float | None = Field(default=None, gt=0)

    @field_validator("family")
    @classmethod
    def _known(cls, family: str | None) -> str | None:
        families = list(dict.fromkeys(candidate.family for candidate in CANDIDATES.values()))
        if family is not None and family.lower() not in families:
            raise InputError(unknown("family", family, families))
        return family and family.lower()
