"""The result of a study."""

import html
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from analogbnn.deployment.diagnosis import Diagnosis
from analogbnn.serialising import plain, versions
from analogbnn.stats.intervals import Verdict, verdict
from analogbnn.studies.ablations import Ablations
from analogbnn.studies.chip_yield import Yield
from analogbnn.studies.detection import Detection
from analogbnn.studies.error_budget import ErrorBudget
from analogbnn.studies.held_comparison import HeldComparison
from analogbnn.studies.lifetime import Lifetime
from analogbnn.studies.measured_tiles import MeasuredTiles
from analogbnn.studies.sampling_options import Sampling
from analogbnn.studies.shifted_inputs import OutOfDistribution
from analogbnn.studies.sides import Chip, Side
from analogbnn.studies.size import Size
from analogbnn.studies.subject import Provenance
from analogbnn.studies.verdicts import Distance
from analogbnn.studies.with_copies import KEPT, WithCopies
from analogbnn.tasks.scoring import Change
from analogbnn.tasks.task import Task
from crossbar.programming.spec import not_measured, specify
from devices import Device

IDEAL, NEAREST, REALISTIC = "ideal device", "nearest-level chip", "realistic chip"
UNLIMITED = "chip without limits"  # in the place of the realistic one, where the card gives it none
MOSTLY = 0.5
_COUNTS = {"samples_needed": "Int64", "inputs_needed": "Int64"}


@dataclass(frozen=True)
class Mitigation:
    """What hardware-aware training or recalibration did. `software` is the unconstrained network, `before` is that
    network on the chip, and `changes` go from that software network to the mitigated chip."""

    software: Side
    before: Chip
    changes: dict[str, Change]
    trained_for_device: bool


class _Tables(ABC):
    """How a result shows in a terminal and in a notebook."""

    title: str
    scores: pd.DataFrame
    distances: pd.DataFrame

    @property
    @abstractmethod
    def prediction_samples(self) -> int:
        """Of the scores, the decisions and the cost."""

    def __repr__(self) -> str:
        return "\n\n".join([self.title, *(table.to_string(float_format="{:.4g}".format) for table in self._tables())])

    def _repr_html_(self) -> str:
        tables = (table.to_html(float_format="{:.4g}".format, na_rep="-") for table in self._tables())
        return f"<p><strong>{html.escape(self.title)}</strong></p>{''.join(tables)}"

    def _tables(self) -> Iterable[pd.DataFrame]:
        tables = (
            self.distances[["verdict", "distance", "low", "high", "margin", "failed"]].fillna({"failed": ""}),
            self.scores.rename_axis(
                columns=f"{self.prediction_samples} sample{'s' * (self.prediction_samples > 1)} a prediction"
            ),
        )
        return (table for table in tables if not table.empty)


@dataclass(frozen=True, repr=False, eq=False)
class Study(_Tables):
    """A network on one device. `chips` holds the ideal device, which has the noise's shape and no other non-ideality,
    the nearest-level chip if the mapping is optimised, and then the realistic chip.
    `targets` are those of the inputs whose draws are kept.

    A brief study has one chip, and nothing that has a default here. `held` is None if no array is read twice for one
    input.
    """

    provenance: Provenance
    task: Task | None
    device: Device
    sampling: Sampling
    examples: dict[str, int | None]
    targets: np.ndarray | None
    software: Side
    chips: dict[str, Chip]
    placement: dict[str, str]
    compute: str
    asked: str | None = None  # the level that the user named
    tolerance: dict[str, float] = field(default_factory=dict)
    is_given: bool = False  # whether the chip came mapped
    clips: bool = False  # whether many of its conversions do
    seconds: float = 0.0
    cautions: tuple[str, ...] = ()
    calibrated_on_test: bool = False
    blind_nll: float | None = None
    mitigation: Mitigation | None = None
    budget: Ablations | None = None
    error_budget: ErrorBudget | None = None
    chip_yield: Yield | None = None
    is_real: bool = False  # whether any tiles are measured or connected
    measured: MeasuredTiles | None = None
    lifetime: Lifetime | None = None
    diagnosis: dict[str, Diagnosis] = field(default_factory=dict)
    size: Size | None = None
    held: HeldComparison | None = None
    shifted: OutOfDistribution | None = None
    with_copies: WithCopies | None = None
    levels_needed: int | None = None
    detection: dict[str, Detection] = field(default_factory=dict)
    pictures: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    generation: dict[str, dict[str, float | str]] = field(default_factory=dict)
    continuations: dict[str, list[tuple[str, str]]] = field(default_factory=dict)

    @property
    def analog(self) -> Chip:
        """The chip that the verdict is about."""
        return [*self.chips.values()][-1]

    @property
    def level(self) -> str:
        """That it is for. A deterministic network has no uncertainty to keep, so by default its decisions count."""
        comparison = self.analog.comparison
        is_deterministic = comparison.uncertainty_kept is None
        return self.asked or ("decisions" if is_deterministic and comparison.decisions else "outputs")

    @property
    def leading(self) -> tuple[str, Distance]:
        return self.analog.comparison.leading(self.level)

    @property
    def score_verdicts(self) -> dict[str, Verdict]:
        """Whether each score that has a tolerance changes by no more than that, either way."""
        verdicts = {}
        for name, allowed in self.tolerance.items():
            change = self.analog.changes[name]
            # That no answer changed among n shows only that fewer than 3 in n do.
            unseen = 3 / (self.examples["test"] or 1) if name == "accuracy" else 0.0
            verdicts[name] = verdict(max(change.low, -change.high), max(change.high, -change.low, unseen), allowed)
        return verdicts

    @property
    def causes(self) -> dict[str, float]:
        """Each one's part of the distance on the outputs, largest first."""
        return self.error_budget.causes if self.error_budget else {}

    @property
    def has_hardware(self) -> bool:
        return [*self.chips][-1] != IDEAL

    @property
    def not_measured(self) -> list[str]:
        return not_measured(specify(self.device, self.analog.hardware)) if self.has_hardware else []

    @property
    def loses_uncertainty(self) -> bool:
        kept = self.analog.comparison.uncertainty_kept
        is_lost_elsewhere = self.analog.comparison.loses_samples or bool(self.shifted and self.shifted.is_lost)
        return kept is not None and (kept < KEPT[0] or is_lost_elsewhere)

    @property
    def trained_for_device(self) -> bool:
        return bool(self.mitigation and self.mitigation.trained_for_device)

    @property
    def sides(self) -> dict[str, Side]:
        return {"software": self.software, **self.chips}

    @property
    def title(self) -> str:  # type: ignore[override]
        verdicts = ", ".join(f"{level} {each.verdict}" for level, each in self.analog.comparison.levels.items())
        return " ".join(
            [f"{self.provenance.name} on {self.device.name}: {verdicts}{'.' * bool(self.losses)}", *self.losses]
        )

    @property
    def losses(self) -> list[str]:
        """What a distance on the test inputs does not show: lost uncertainty, a chip that does little, or levels that
        were never shown."""
        comparison = self.analog.comparison
        found = []
        if (share := self.analog.cost.analog_share) < MOSTLY:
            found.append(f"Only {share:.0%} of the multiply-adds ran on arrays.")
        if "read noise" in self.not_measured:
            found.append("The card's read noise is not measured, so this chip has none.")
        if self.levels_needed:
            found.append(
                f"This needs {self.levels_needed} levels or more, and the card does not say how many there are."
            )
        if comparison.loses_samples:
            found.append(
                f"Reads are correlated: a prediction's {comparison.prediction_samples} samples are worth "
                f"{comparison.effective_samples:.1f} independent ones."
            )
        if self.shifted and self.shifted.is_lost:
            found.append(
                f"On shifted inputs the chip keeps only {self.shifted.uncertainty_kept:.0%} of the uncertainty."
            )
        return found

    @property
    def prediction_samples(self) -> int:
        return self.analog.cost.samples

    @property
    def scores(self) -> pd.DataFrame:
        """A row for each network. Without targets there are no columns."""
        return pd.DataFrame([side.scores for side in self.sides.values()], pd.Index(self.sides, name="network"))

    @property
    def distances(self) -> pd.DataFrame:
        """A row for each chip and level."""
        rows = [
            {"network": name, "level": level} | {k: v for k, v in vars(distance).items() if k != "checks"}
            for name, chip in self.chips.items()
            for level, distance in chip.comparison.levels.items()
        ]
        return pd.DataFrame(rows).astype(_COUNTS).set_index(["network", "level"])

    @property
    def checks(self) -> pd.DataFrame:
        """A row for each check behind a verdict."""
        rows = [
            {"network": name, "level": level, **asdict(check)}
            for name, chip in self.chips.items()
            for level, distance in chip.comparison.levels.items()
            for check in distance.checks
        ]
        return pd.DataFrame(rows).astype(_COUNTS).set_index(["network", "level", "name"])

    @property
    def layers(self) -> pd.DataFrame:
        """A row for each array, with its diagnosis, and for each layer that stays digital."""
        rows = {name: {"placement": "analog", **asdict(usage)} for name, usage in self.analog.layers.items()}
        for name, diagnosis in self.diagnosis.items():
            rows[name] |= asdict(diagnosis)
        rows |= {name: {"placement": place} for name, place in self.placement.items() if place != "analog"}
        return pd.DataFrame(rows.values(), pd.Index(rows, name="layer"))

    @property
    def settings(self) -> dict[str, Any]:
        analyses = {
            "budget": self.budget is not None,
            "chips": len(self.chip_yield.distances) if self.chip_yield else 1,
            "train_for_device": self.trained_for_device,
            "train_noise": self.provenance.train_noise,
        }
        return {
            "sampling": self.sampling.model_dump() | analyses,
            "training": self.provenance.training,
            "examples": self.examples,
            "versions": versions("torch", "numba") | {"compute": self.compute},
        }

    @property
    def summary(self) -> dict[str, Any]:
        """What summary.json holds."""
        mitigation = self.mitigation and {
            "software": self.mitigation.software.scores,
            "kl_weight": self.provenance.kl_weight,
            "before": _of_chip(self.mitigation.before),
            "changes": self.mitigation.changes,
        }
        summary = {
            "format": "analogbnn-deploy-summary",
            "version": 1,
            "model": self.provenance.name,
            "engine": self.sampling.engine,
            "seed": self.sampling.seed,
            "software": self.software.scores,
            **_of_chip(self.analog),
            "ideal": _of_chip(self.chips[IDEAL]) if IDEAL in self.chips else None,
            "nearest": _of_chip(self.chips[NEAREST]) if NEAREST in self.chips else None,
            "level": self.level,
            "tolerance": {
                name: {"allowed": self.tolerance[name], "verdict": found} for name, found in self.score_verdicts.items()
            },
            "causes": self.causes,
            "error_budget": self.error_budget,
            "diagnosis": [{"name": name, **asdict(each)} for name, each in self.diagnosis.items()],
            "placement": self.placement,
            "size": self.size,
            "held": self.held,
            "shifted": self.shifted
            and {
                "set": self.shifted.description,
                "auroc": self.shifted.auroc,
                "uncertainty_kept": self.shifted.uncertainty_kept,
            },
            "with_copies": self.with_copies,
            "not_measured": self.not_measured,
            "levels_needed": self.levels_needed,
            "detection": self.detection,
            "generation": self.generation if self.generation.get("software") else None,
            "continuations": self.continuations or None,
            "budget": self.budget,
            "chips": self.chip_yield,
            "measured": self.measured and self.measured.tiles,
            "lifetime": self.lifetime,
            "remedy": mitigation,
            "device": self.device.model_dump(mode="json"),
            **self.settings,
            "warnings": self.cautions,
            "seconds": self.seconds,
        }
        return plain(summary)


@dataclass(frozen=True, repr=False, eq=False)
class DeviceStudies(_Tables):
    """One network on several devices. Each frame has the device as its first index, and `result[name]` is its study."""

    studies: tuple[Study, ...]

    def __getitem__(self, name: str) -> Study:
        return self.by_device[name]

    @property
    def by_device(self) -> dict[str, Study]:
        return dict(zip(numbered_names([each.device for each in self.studies]), self.studies, strict=True))

    @property
    def title(self) -> str:  # type: ignore[override]
        subject = f"{self.studies[0].provenance.name} on {', '.join(self.by_device)}"
        return f"{subject}. {' '.join(self.losses)}" if self.losses else subject

    @property
    def losses(self) -> list[str]:
        return [f"{name}: {text}" for name, each in self.by_device.items() for text in each.losses]

    @property
    def prediction_samples(self) -> int:
        return self.studies[0].prediction_samples

    @property
    def scores(self) -> pd.DataFrame:
        return self._joined("scores")

    @property
    def distances(self) -> pd.DataFrame:
        return self._joined("distances")

    @property
    def checks(self) -> pd.DataFrame:
        return self._joined("checks")

    @property
    def layers(self) -> pd.DataFrame:
        return self._joined("layers")

    @property
    def summary(self) -> dict[str, Any]:
        """The first device's summary, with every device's under `devices`."""
        return self.studies[0].summary | {"devices": {name: each.summary for name, each in self.by_device.items()}}

    def _joined(self, table: str) -> pd.DataFrame:
        return pd.concat({name: getattr(each, table) for name, each in self.by_device.items()}, names=["device"])


def numbered_names(cards: Sequence[Device]) -> list[str]:
    """Cards of the same name get their place in the list."""
    names = [card.name for card in cards]
    return [name if names.count(name) == 1 else f"{name} ({number})" for number, name in enumerate(names, start=1)]


def _of_chip(chip: Chip) -> dict[str, Any]:
    return {
        "analog": chip.scores,
        **asdict(chip.comparison),
        "changes": chip.changes,
        "layers": [{"name": name, **asdict(usage)} for name, usage in chip.layers.items()],
        "mapping": {name: [step.name for step in steps] for name, steps in chip.mapping.items()},
        "steps": [
            {"layer": name, "name": step.name, "gain": step.gain, "energy": step.energy}
            for name, steps in chip.mapping.items()
            for step in steps
        ],
        "cost": chip.cost,
        "hardware": chip.hardware.model_dump(),
    }
