"""What `solve` is asked for."""

from typing import Any, Literal

from pydantic import Field, field_validator

from analogbnn.comparing.verdicts import Level
from devices.errors import InputError
from devices.settings import Settings, unknown

SEARCHED = (
    "adc_bits",
    "dac_bits",
    "slices",
    "tiles",
    "input_scaling",
    "spares",
    "copies",
    "samples",
    "columns_per_adc",
)
_OTHER_NAMES = {"rows": "tiles", "columns": "tiles"}


class Goal(Settings):
    """`level` is the verdict that must hold, on the share `chip_yield` of chips, or else on one. The settings in `keep`
    stay as the hardware has them. `chips` is the least number that confirm a yield."""

    minimise: Literal["energy", "area", "latency"] = "energy"
    level: Level = "outputs"
    chip_yield: float | None = Field(default=None, gt=0, le=1)
    keep: tuple[str, ...] = ()
    chips: int = Field(default=1, ge=1, le=1000)
    budget: bool = False

    @field_validator("chip_yield", mode="before")
    @classmethod
    def _as_a_share(cls, given: Any) -> Any:
        """90, "90%" and 0.9 are the same."""
        if given is None:
            return None
        try:
            number = float(str(given).strip().removesuffix("%").replace(",", "."))
        except ValueError:
            raise InputError(f"`chip_yield` is a share of chips, such as 0.9 or 90%, not {given!r}") from None
        return number / 100 if number > 1 or "%" in str(given) else number

    @field_validator("keep", mode="before")
    @classmethod
    def _of_those_searched(cls, given: Any) -> Any:
        typed = (part for each in ([given] if isinstance(given, str) else given) for part in str(each).split(","))
        names = [_OTHER_NAMES.get(name := each.strip().lower().replace("-", "_"), name) for each in typed]
        if strange := [name for name in names if name not in SEARCHED]:
            raise InputError(f"`keep`: {unknown('setting', strange[0], list(SEARCHED))}")
        return tuple(name for name in SEARCHED if name in names)
