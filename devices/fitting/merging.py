"""Adding a fit to a card, which keeps all that the fit did not measure."""

from typing import Any

import numpy as np

from devices.cards.device import Device
from devices.cards.sections import Conductance, Curve, Programming, ReadNoise, Section
from devices.errors import InputError
from devices.fitting.kinds.kind import Job

_NEAR = 0.05  # of the range
_OTHER_RANGE = 5.0  # times the maximum, or as much less


def with_sections(card: Device | None, sections: dict[str, Any], job: Job) -> Device:
    measured = sections.pop("conductance", None)
    reach = _range(card.conductance if card else None, measured, job)
    if reach is None and "programming" in sections:
        raise InputError(
            "one state gives no conductance range; name the `state` or the `targets`, which may be a window's two "
            "columns as in `targets=3,4`, or add this to a card with `card`"
        )
    if reach is None and job.options.levels:
        raise InputError("`levels` needs a conductance range; measure several states, or add this to a `card`")
    if reach is None and "drift" in sections:
        job.warnings.append("One state gives no conductance range, which drift needs: add this to a `card` with one.")
    if reach and job.options.levels:
        reach = reach.replace(levels=job.options.levels)
    before = card
    if job.options.kind == "pulse-ramp" and measured:
        card = card and _within(card, measured, job)
        if card and card.read_noise and card.read_noise.origin == "measured":  # traces tell more than a ramp
            sections.pop("read_noise", None)
        elif "read_noise" in sections:
            sections |= {"kind": "intrinsic", "noise_range": None, "spectrum": None, "correlation": None}
    elif card and "read_noise" in sections:
        sections = _onto_read_noise(card, sections, measured, job)
    if card and card.programming and "programming" in sections:
        sections["programming"] = _programming(card.programming, sections["programming"], measured)
    fields = (dict(card) if card else {"name": "fitted"}) | sections | {"conductance": reach}
    if not fields.get("read_noise"):
        job.warnings.append(
            "Read noise was not measured, so a chip of this card has none. Fit some onto it, with `card`."
        )
    device = Device.model_validate(fields | {"name": job.options.name or fields["name"]})
    if before:
        job.figures["changes"] = _changes(before, device)
    return device


def _within(card: Device, reach: Conductance, job: Job) -> Device:
    """Less its sections that are of another range of conductance."""
    places, span, old = np.linspace(reach.minimum, reach.maximum, 33), reach.maximum - reach.minimum, card.conductance
    is_elsewhere = bool(old) and not 1 / _OTHER_RANGE < reach.maximum / getattr(old, "maximum", 1.0) < _OTHER_RANGE
    stds = [card.read_noise.std(places).max()] if card.read_noise and card.read_noise.std else []
    loudest = max([*stds, *([card.noise_range.maximum] if card.noise_range else [])], default=0.0)
    if loudest and (is_elsewhere or loudest > span):
        raise InputError(
            f"the `card`'s read noise, of {1e6 * loudest:.3g} µS, is of another device: it is "
            f"{loudest / reach.maximum:.2g} times this ramp's maximum of {1e6 * reach.maximum:.3g} µS. Leave `card` "
            "out; a ramp's own card can be deployed"
        )
    in_siemens = {
        "programming": card.programming and (is_elsewhere or card.programming.std(places).max() > span / 2),
        "drift": is_elsewhere
        and card.drift
        and (card.drift.model == "relaxation" or len(card.drift.exponent.values) > 1),
    }
    if dropped := [name for name, does_not_fit in in_siemens.items() if does_not_fit]:
        job.warnings.append(f"Left out the card's {' and '.join(dropped)}, of another range of conductance.")
    return card.replace(**dict.fromkeys(dropped))


def _range(held: Conductance | None, measured: Conductance | None, job: Job) -> Conductance | None:
    """Only a pulse ramp is a measurement of the range itself. Cells that were read beyond the card's widen it."""
    if not (held and measured) or job.options.kind == "pulse-ramp":
        return measured or held
    beyond = max(held.minimum - measured.minimum, measured.maximum - held.maximum) > _NEAR * held.maximum
    if beyond or max(measured.minimum - held.minimum, held.maximum - measured.maximum) > 0.2 * held.maximum:
        job.warnings.append(
            f"These readings span {1e6 * measured.minimum:.3g} to {1e6 * measured.maximum:.3g} µS, and the card "
            f"{1e6 * held.minimum:.3g} to {1e6 * held.maximum:.3g} µS. Where it has no figures of its own, the nearest "
            "state's are used. Is it the same device?"
        )
    if not (beyond and job.options.kind == "read-noise"):
        return held
    if held.origin != measured.origin:  # the card was only a stand-in for this device
        return measured.replace(levels=held.levels)
    return held.replace(minimum=min(held.minimum, measured.minimum), maximum=max(held.maximum, measured.maximum))


def _onto_read_noise(card: Device, sections: dict[str, Any], measured: Conductance | None, job: Job) -> dict[str, Any]:
    new: ReadNoise = sections["read_noise"]
    if (old := card.read_noise) and not job.in_siemens:
        job.warnings.append("With no unit only the card's shape is replaced; its stds are kept.")
        new = new.replace(std=old.std)
        sections["kind"] = card.kind
    elif old and old.origin == new.origin:
        new = new.replace(std=_joined(old.std, new.std, measured), flicker=old.flicker)
    if old and new.spread is None and old.origin == new.origin:
        new = new.replace(spread=old.spread)
    if sections["correlation"] is None and card.correlation:
        job.warnings.append("These readings have no times, so the card's earlier correlation is kept.")
        del sections["correlation"]
    if sections.get("correlation") is None:
        sections["spectrum"] = sections["spectrum"] or card.spectrum
    if sections["kind"] == "intrinsic":
        sections["noise_range"] = None
    elif card.kind == "intrinsic" and new.std and "noise_range" not in sections:
        sections["kind"] = card.kind  # one state does not say otherwise
    return sections | {"read_noise": new}


def _programming(old: Programming, new: Programming, measured: Conductance | None) -> Programming:
    """Writes of their own tell more than a ramp's cycles, and those more than one ramp. Without targets they show no
    bias and no failures."""

    def worth(section: Programming) -> int:
        return {"ramp": 0, "cycles": 2}.get(section.basis, 3 if section.origin == new.origin else 1)

    if worth(new) < worth(old):
        return old
    if worth(new) > worth(old):
        return new
    failures = new.failures if new.bias else old.failures
    return new.replace(
        std=_joined(old.std, new.std, measured), bias=_joined(old.bias, new.bias, measured), failures=failures
    )


def _joined(old: Curve | None, new: Curve | None, measured: Conductance | None) -> Curve | None:
    """The old points stay beyond the conductances that were measured now."""
    if old is None or new is None or len(old.conductance) < 2:
        return new or old
    ends = (measured.minimum, measured.maximum) if measured else ()
    points = np.union1d(new.conductance, ends)
    margin = _NEAR * np.ptp(old.conductance)
    before = np.array(old.conductance)
    kept = before[(before < points[0] - margin) | (before > points[-1] + margin)]
    if not len(kept):
        return new
    joined = np.union1d(kept, points)
    values = np.where(np.isin(joined, kept), old(joined), new(joined))
    return Curve(conductance=tuple(joined.tolist()), values=tuple(values.tolist()))


def _changes(before: Device, after: Device) -> dict[str, str]:
    """For each section of either."""

    def change(old: Section | None, new: Section | None) -> str:
        if old is None or new is None:
            return "added" if new else "removed"
        if type(old) is not type(new):
            return "replaced"
        differing = [name for name, value in new if name not in Section.model_fields and value != getattr(old, name)]
        shown = (f"{name.replace('_', ' ')} {_change_of(getattr(old, name), getattr(new, name))}" for name in differing)
        return ", ".join(shown) or "kept"

    old, new = before.sections, after.sections
    return {name: change(old.get(name), new.get(name)) for name in old | new}


def _change_of(old: object, new: object) -> str:
    def shown(value: object) -> str:
        return f"{value:.3g}" if isinstance(value, float) else "none" if value is None else str(value)

    if all(isinstance(each, int | float | str | Curve | None) for each in (old, new)):
        return f"{shown(old)} → {shown(new)}"
    if old is None:
        return "added"
    return "removed" if new is None else "refitted"
