"""A study is the outcome of a comparison, and a list of analyses of it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import nn

from analogbnn.comparing.samples import Samples
from analogbnn.comparing.sampling_options import Sampling
from analogbnn.comparing.scorer import ChipResult, Side
from analogbnn.comparing.subject import Provenance
from analogbnn.comparing.testbench import Testbench
from analogbnn.comparing.verdicts import Comparison, Distance, Level
from analogbnn.deployment.design import Design
from analogbnn.display.content import Panel
from analogbnn.display.prose import Prose
from analogbnn.tasks.task import Task
from crossbar.engines import engine_named
from crossbar.nonidealities import Setup
from crossbar.programming.spec import Spec, specify
from devices import Device
from devices.settings import Settings

IDEAL, NEAREST, REALISTIC = "ideal device", "nearest-level chip", "realistic chip"
UNLIMITED = "chip without limits"  # in the place of the realistic one, where the card gives it none
Record = TypeVar("Record")


class StudyOptions(Settings):
    """What a study does beside its one chip. A `brief` one leaves out the ideal device and all that explains.
    `level` is the verdict that it is for, and `tolerance` the change that is allowed in each of some scores."""

    level: Level | None = None
    tolerance: dict[str, PositiveFloat] = Field(default_factory=dict)
    budget: bool = False
    chips: int = Field(default=1, ge=1, le=1000)
    ages: tuple[NonNegativeFloat, ...] = Field(default=(), max_length=100)
    brief: bool = False


@dataclass(frozen=True, repr=False, eq=False)
class Outcome:
    """A network on one device. `chips` holds the ideal device, which has the noise's shape and no other non-ideality,
    the nearest-level chip if the mapping is optimised, and then the realistic chip. A study that is brief, or that
    `saves_time`, has one chip. `targets` are those of the inputs whose draws are kept.
    """

    provenance: Provenance
    task: Task | None
    device: Device
    sampling: Sampling
    examples: dict[str, int | None]
    test_size: int  # of which `examples` has those that are scored
    targets: np.ndarray | None
    software: Side
    chips: dict[str, ChipResult]
    placement: dict[str, str]
    compute: str
    asked: str | None  # the level that the user named
    tolerance: dict[str, float]
    is_given: bool  # whether the chip came mapped
    is_real: bool  # whether any tiles are measured or connected
    clips: bool  # whether many of its conversions do
    saves_time: bool
    calibrated_on_test: bool
    cautions: tuple[str, ...] = ()
    records: dict[str, Any] = field(default_factory=dict)  # by the analyses' names
    seconds: float = 0.0

    def record(self, analysis: "Analysis[Record]") -> Record | None:
        """None if that analysis did not apply."""
        return self.records.get(analysis.name)

    @property
    def analog(self) -> ChipResult:
        """The chip that the verdict is about."""
        return [*self.chips.values()][-1]

    @property
    def level(self) -> str:
        """That it is for. A deterministic network has no uncertainty to keep, so by default its decisions count."""
        comparison = self.analog.comparison
        is_deterministic = comparison.uncertainty_kept is None
        return self.asked or ("decisions" if is_deterministic and comparison.decisions else "outputs")

    @property
    def has_real_copies(self) -> bool:
        return self.is_real and bool(self.analog.hardware.copies)

    @property
    def leading(self) -> tuple[str, Distance]:
        return self.analog.comparison.leading(self.level)

    @property
    def has_hardware(self) -> bool:
        return [*self.chips][-1] != IDEAL

    @property
    def spec(self) -> Spec:
        return specify(self.device, self.analog.hardware)

    @property
    def draws_the_shape(self) -> bool:
        return engine_named(self.sampling.engine).draws_shape

    @property
    def sides(self) -> dict[str, Side]:
        return {"software": self.software, **self.chips}


@dataclass
class StudyContext:
    """What an analysis runs on. The `outcome` has the records of those that ran before it. `observed` holds what each
    analysis saw of each network, from the software to the chip. Without hardware there is no `design`."""

    bench: Testbench
    options: StudyOptions
    outcome: Outcome
    design: Design | None
    observed: dict[str, dict[str, Any]]
    chip: nn.Module
    samples: dict[str, Samples]

    @property
    def setup(self) -> Setup:
        return Setup(self.outcome.device, self.outcome.analog.hardware)

    def free_the_chip(self) -> None:
        del self.chip, self.samples


def _nothing(*_: object) -> tuple[()]:
    return ()


@dataclass(frozen=True)
class Analysis(Generic[Record]):
    """`run` gives a record, or None where the analysis does not apply. summary.json holds any `summary`, by `name`.

    The report shows its `panels`, and those macros that its `template` has: `losses` in the headline, `warnings` and
    `lead` on the first screen, and `findings` under it. Each takes the record and the outcome.

    Only one chip is in memory at a time, so `observe` is called with each network in its turn, and with its name and
    its comparison. An analysis that has no need of the chip runs last, once the memory is free for chips of its own.
    """

    name: str
    run: Callable[[StudyContext], Record | None]
    summary: Callable[[Record], object] | None = lambda record: record
    panels: Callable[[Record, Outcome], Iterable[Panel]] = _nothing
    template: Prose | None = None
    observe: Callable[[Testbench, nn.Module, str, Comparison], object] | None = None
    needs_the_chip: bool = True
