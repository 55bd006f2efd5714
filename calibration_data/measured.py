"""Fit the cards of real devices: python -m calibration_data.measured MEASUREMENTS [FOLDER]

README.md in this folder says where to get the measurements, which are not part of the project. The folder
`chips` lies beside MEASUREMENTS.
"""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval

from devices import Device, Shape
from devices.cards.sections import Conductance, Curve, Flicker, PowerLaw, Programming, ReadNoise
from devices.cards.spectrum import OneOverF, Spectrum
from devices.fitting.candidates import Options
from devices.fitting.fitting import fit_any, fit_measurements
from devices.reading.measurement_files import read_measurements
from devices.reading.measurements import Measurements
from devices.reading.table import Layout

_AIHWKIT = "The constants of PCMLikeNoiseModel in IBM's aihwkit 1.1."
TSINGHUA_VOLTS = 0.2  # assumed: it sets the scale in siemens, and no ratio
# Of the largest conductance: even steps for polynomials, and equal ratios for powers and logarithms near zero.
_SHARES = np.unique(np.concatenate([np.linspace(0, 1, 41), np.geomspace(1e-3, 0.3, 40)]).round(6))


def rram(measurements: Path) -> Device:
    layout = Layout(rows=True, skip_columns=2, state="1", unit="S", interval=1 / 400)
    read = read_measurements([measurements / "stanford-rram" / "techA_tsdata.min.tsv.gz"], layout)
    # The first reads of a trace still relax from programming, by up to 30 times the noise.
    card = fit_measurements(read, Options(name="rram", settle=1000)).device
    assert card.read_noise and card.correlation
    credit = "Five cells, one a state, from akashlevy/RRAM-Relaxation-Master-Model (technology A; MIT licence)."
    return card.replace(
        version=1,
        spectrum=None,  # nearly all of it is one cell's, which is no basis for a chip
        description="Resistive RAM, whose own read noise has to serve as the weights' noise.",
        read_noise=card.read_noise.replace(note=f"{credit} {card.read_noise.note}"),
        correlation=card.correlation.replace(note=f"{card.correlation.note} The rate of 400 Hz is nominal."),
    )


def tsinghua_chips(folder: Path, chips: tuple[int, ...]) -> Measurements:
    wanted, programmed = ([folder / f"{name} (chipNum={k}).mat" for k in chips] for name in ("ITargets", "IAfterMap"))
    layout = Layout(kind="programming", targets=tuple(map(str, wanted)), unit="uA", read_voltage=TSINGHUA_VOLTS)
    return read_measurements(programmed, layout)


def rram_4k(measurements: Path, chips: tuple[int, ...] = (1, 2)) -> Device:
    read = tsinghua_chips(measurements.parent / "chips" / "tsinghua", chips)
    card = fit_measurements(read, Options(kind="programming", name="rram-4k")).device
    assert card.programming and card.conductance
    conductances = np.linspace(card.conductance.minimum, card.conductance.maximum, 17)
    microamperes = 1e6 * TSINGHUA_VOLTS * conductances
    laplace_scale = 0.0141 + 0.0324 * microamperes - 0.0058 * microamperes**2
    stds = np.sqrt(2) * laplace_scale * 1e-6 / TSINGHUA_VOLTS
    credit = "Two 4K chips of Lin et al., from YudengLin/BDAL_for_Robot_Skill_Learning (GPL-3.0)."
    volts = f"The files hold currents, taken as microamperes at an assumed {TSINGHUA_VOLTS} V."
    return card.replace(
        description="The resistive RAM of Tsinghua's 4K chips, which ran a Bayesian network.",
        kind="intrinsic",
        programming=card.programming.replace(note=f"{credit} {card.programming.note}"),
        conductance=card.conductance.replace(note=f"{card.conductance.note} {volts}"),
        read_noise=ReadNoise(
            shape=Shape("laplace"),
            std=Curve(conductance=tuple(conductances), values=tuple(stds)),
            origin="published",
            note="The same group's fit, from YudengLin/memristorBDNN. That it is of the same devices is assumed.",
        ),
    )


def pcm(measurements: Path) -> Device:
    layout = Layout(value=("R",), state="V", unit="ohm")
    read = read_measurements([measurements / "zarcone-pcm" / "Partial_Reset_PCM.csv"], layout)
    scatter = fit_measurements(read, Options(kind="programming"))
    largest, first_read, pulse = 25e-6, 20.0, 250e-9
    r = _SHARES
    log_r = np.log(_SHARES.clip(1e-7))
    curve = partial(_curve, largest)
    relative_noise = np.minimum(0.0088 / r.clip(1e-7) ** 0.65, 0.2) * np.sqrt(
        np.log((first_read + pulse) / (2 * pulse))
    )
    return Device(
        name="pcm",
        description="Phase-change memory. A composite: published constants, and a scatter measured on other devices.",
        kind="intrinsic",
        conductance=Conductance(minimum=0, maximum=largest, origin="published", note=_AIHWKIT),
        read_noise=ReadNoise(
            shape=Shape("gaussian"),
            std=curve(largest * r * relative_noise),
            flicker=Flicker(pulse=pulse, reference_age=first_read),
            origin="published",
            note=_AIHWKIT,
        ),
        spectrum=Spectrum(
            one_over_f=OneOverF(exponent=1.0, variance=1.0, shortest=2 * pulse, longest=first_read),
            origin="published",
            note=f"{_AIHWKIT} Its read noise is all 1/f, accumulated since programming.",
        ),
        programming=Programming(
            shape=scatter.shape,
            std=curve(1e-6 * (0.26348 + 1.9650 * r - 1.1731 * r**2)),
            origin="published",
            shape_origin="measured",
            note=f"{_AIHWKIT} The shape is of other devices: Zarcone et al., rzarcone/CAEs (BSD 2-clause licence).",
            sources=tuple(read.sources),
        ),
        drift=PowerLaw(
            reference_age=first_read,
            exponent=curve(np.clip(-0.0155 * log_r + 0.0244, 0.049, 0.1)),
            exponent_std=curve(np.clip(-0.0125 * log_r - 0.0059, 0.008, 0.045)),
            origin="published",
            note=_AIHWKIT,
        ),
    )


def hermes_pcm(_: Path) -> Device:
    largest, first_read, pulse = 20.7e-6, 300.0, 512e-9
    r = _SHARES
    log_r = np.log(_SHARES.clip(1e-7))
    curve = partial(_curve, largest)
    source: dict[str, Any] = {
        "origin": "published",
        "note": "The constants of HermesNoiseModel in IBM's aihwkit 1.1, for two devices a weight: a fit to the chip "
        "of Le Gallo et al., Nature Electronics 6, 2023.",
    }
    flicker = np.where(
        r < 0.16, np.clip(-0.0117 * log_r - 0.0069, 0.015, 0.04), polyval(r, (0.0123, 0.0211, -0.0280, 0.0069))
    )
    exponent = np.where(
        r < 0.0945, np.clip(-0.0387 * log_r - 0.0182, 0.072, 0.13), polyval(r, (0.0736, -0.0126, -0.0436))
    )
    exponent_std = np.where(
        r < 0.3055, np.clip(-0.0117 * log_r - 0.0057, 0.0091, 0.04), polyval(r, (0.0073, 0.0093, -0.0118))
    )
    return Device(
        name="hermes-pcm",
        description="The phase-change memory of IBM's HERMES chip. Its two devices for each sign count as one.",
        kind="intrinsic",
        conductance=Conductance(minimum=0, maximum=largest, **source),
        read_noise=ReadNoise(
            shape=Shape("gaussian"),
            std=curve(largest * r * flicker * np.sqrt(np.log((first_read + pulse) / (2 * pulse)))),
            flicker=Flicker(pulse=pulse, reference_age=first_read),
            **source,
        ),
        spectrum=Spectrum(
            one_over_f=OneOverF(exponent=1.0, variance=1.0, shortest=2 * pulse, longest=first_read), **source
        ),
        programming=Programming(
            std=curve(1e-6 * polyval(r, (0.16603222, 4.71806468, -8.48101252, 4.68961419))), **source
        ),
        drift=PowerLaw(reference_age=first_read, exponent=curve(exponent), exponent_std=curve(exponent_std), **source),
    )


def enode(measurements: Path) -> Device:
    files = [measurements / "enode-ecram" / f"dG_{way}.txt" for way in ("increasing", "decreasing")]
    card = fit_any(read_measurements(files, Layout(kind="pulse-ramp")), Options(kind="pulse-ramp", name="enode")).device
    assert card and card.pulses
    credit = "Sandia's ENODe lookup tables, from sandialabs/cross-sim-data (BSD 3-clause licence)."
    return card.replace(
        description="An organic electrochemical memory (ECRAM). Its pulses were measured, and its read noise was not.",
        pulses=card.pulses.replace(note=f"{credit} {card.pulses.note}"),
    )


def _curve(largest: float, values: np.ndarray) -> Curve:
    return Curve(conductance=tuple(largest * _SHARES), values=tuple(float(f"{value:.6g}") for value in values))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[2]) if len(sys.argv) > 2 else Path(__file__).parent
    for card in (make(Path(sys.argv[1])) for make in (rram, rram_4k, pcm, hermes_pcm, enode)):
        card.save(folder / f"{card.name}.json")
