"""The result of a study."""

import html
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from analogbnn.analyses import ANALYSES
from analogbnn.analyses.ablations import ABLATIONS, Ablations
from analogbnn.analyses.analysis import IDEAL, NEAREST, Analysis, Outcome
from analogbnn.analyses.chip_yield import YIELD
from analogbnn.analyses.error_budget import ERROR_BUDGET
from analogbnn.analyses.mitigation import MITIGATION
from analogbnn.analyses.shape_risk import DIAGNOSIS
from analogbnn.serialising import plain, versions
from analogbnn.stats.tally import Verdict, verdict
from crossbar.programming.spec import not_measured
from devices import Device

MOSTLY = 0.5
_COUNTS = {"samples_needed": "Int64", "inputs_needed": "Int64"}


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
class Study(Outcome, _Tables):
    """An outcome with its analyses' records, as tables and as a summary."""

    @property
    def analyses(self) -> list[Analysis]:
        """Those that applied."""
        return [analysis for analysis in ANALYSES if analysis.name in self.records]

    def paragraphs(self, macro: str) -> list[str]:
        """Of each analysis whose template has that macro."""
        return [
            paragraph
            for analysis in self.analyses
            if analysis.template and analysis.template.has(macro)
            for paragraph in analysis.template.paragraphs(macro, self.record(analysis), self)
        ]

    @property
    def prediction_samples(self) -> int:
        return self.analog.cost.samples

    @property
    def budget(self) -> Ablations | None:
        return self.record(ABLATIONS)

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
    def verdicts(self) -> list[Verdict]:
        """Of the scores that have a tolerance, and of the levels."""
        return [*self.score_verdicts.values(), *(level.verdict for level in self.analog.comparison.levels.values())]

    @property
    def is_judged_by_scores(self) -> bool:
        return bool(self.tolerance) and not self.asked

    @property
    def causes(self) -> dict[str, float]:
        """Each one's part of the distance on the outputs, largest first."""
        budget = self.record(ERROR_BUDGET)
        return budget.causes if budget else {}

    @property
    def not_measured(self) -> list[str]:
        return not_measured(self.spec) if self.has_hardware else []

    @property
    def trained_for_device(self) -> bool:
        mitigation = self.record(MITIGATION)
        return bool(mitigation and mitigation.trained_for_device)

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
        if comparison.loses_samples:
            found.append(
                f"Reads are correlated: a prediction's {comparison.prediction_samples} samples are worth "
                f"{comparison.effective_samples:.1f} independent ones."
            )
        return [*found, *self.paragraphs("losses")]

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
        for name, diagnosis in (self.record(DIAGNOSIS) or {}).items():
            rows[name] |= asdict(diagnosis)
        rows |= {name: {"placement": place} for name, place in self.placement.items() if place != "analog"}
        return pd.DataFrame(rows.values(), pd.Index(rows, name="layer"))

    @property
    def settings(self) -> dict[str, Any]:
        chips = self.record(YIELD)
        analyses = {
            "budget": self.budget is not None,
            "chips": len(chips.distances) if chips else 1,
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
        analyses = {
            each.name: each.summary(self.records[each.name]) if each.name in self.records else None
            for each in ANALYSES
            if each.summary
        }
        summary = {
            "format": "analogbnn-deploy-summary",
            "version": 1,
            "model": self.provenance.name,
            "engine": self.sampling.engine,
            "seed": self.sampling.seed,
            "software": self.software.scores,
            **self.analog.summary,
            "ideal": self.chips[IDEAL].summary if IDEAL in self.chips else None,
            "nearest": self.chips[NEAREST].summary if NEAREST in self.chips else None,
            "level": self.level,
            "tolerance": {
                name: {"allowed": self.tolerance[name], "verdict": found} for name, found in self.score_verdicts.items()
            },
            "causes": self.causes,
            "placement": self.placement,
            "not_measured": self.not_measured,
            **analyses,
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
