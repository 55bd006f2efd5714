"""Regenerate the simulated traces and the cards fitted from them: python -m calibration_data.simulated [FOLDER]"""

import io
import sys
from pathlib import Path

import h5py
import numpy as np

import devices
from calibration_data.physics import ecram_reads, mtj_reads
from devices.cards.device import Device
from devices.cards.sections import Conductance, NoiseRange, ReadNoise, SourceFile
from devices.files import sha256, write_whole
from devices.shapes.law import Floats

READS = 50_000
_NOISE_RATIO = 40


def regenerate(folder: Path) -> None:
    _write(
        folder,
        name="mtj",
        description="Bayes-MTJ: a domain-wall pair holds the mean, and an in-plane junction makes the noise.",
        model="Simulated: an in-plane free layer whose angle diffuses; pulses of half its correlation time.",
        family="cusp",
        trace=4e-6 * mtj_reads(READS, np.random.default_rng(1)),
        conductance=Conductance(
            minimum=6e-6, maximum=18e-6, levels=16, origin="assumed", note="A pair of domain-wall junctions."
        ),
        noise_levels=16,
    )
    _write(
        folder,
        name="ecram",
        description="Electrochemical RAM: a pair holds the mean, and a separate cell makes the noise.",
        model="Simulated: twelve two-state traps with spread amplitudes and rates, plus thermal noise.",
        family="bell",
        trace=2e-7 * ecram_reads(READS, np.random.default_rng(2), interval=0.01),
        conductance=Conductance(minimum=1e-6, maximum=25e-6, levels=128, origin="assumed", note="A pair of cells."),
        noise_levels=32,
    )


def _write(
    folder: Path,
    *,
    name: str,
    description: str,
    model: str,
    family: str,
    trace: Floats,
    conductance: Conductance,
    noise_levels: int,
) -> None:
    path = folder / f"{name}.h5"
    stored = trace.astype(np.float32)
    with h5py.File(content := io.BytesIO(), "w") as file:
        file.attrs.update(format="analogbnn-trace", version=1, origin="simulated", model=model)
        file.create_dataset("conductance", data=stored, track_times=False).attrs["unit"] = "S"
    write_whole({path: content.getvalue()})
    fitted = devices.fit(stored, unit="S", family=family)
    std = fitted.states[0].std
    source = SourceFile(name=path.name, sha256=sha256(path))
    Device(
        name=name,
        description=description,
        read_noise=ReadNoise(shape=fitted.shape, origin="simulated", note=model, sources=(source,)),
        conductance=conductance,
        noise_range=NoiseRange(
            minimum=std / _NOISE_RATIO,
            maximum=std,
            levels=noise_levels,
            origin="assumed",
            note=f"A {_NOISE_RATIO}x range in equal ratios, with one shape at every level.",
        ),
    ).save(folder / f"{name}.json")


if __name__ == "__main__":
    regenerate(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
