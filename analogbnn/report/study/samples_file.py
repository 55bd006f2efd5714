"""samples.h5: the draws that a study kept."""

import io
from collections.abc import Sequence

import h5py

from analogbnn.analyses.analysis import IDEAL
from analogbnn.studies.results import Study


def samples_file(studies: Sequence[Study]) -> bytes:
    """The first study is at the top. With several, each is also under `devices/N`."""
    with h5py.File(content := io.BytesIO(), "w") as file:
        file.attrs.update(format="analogbnn-samples", version=1, engine=studies[0].sampling.engine)
        _write(file, studies[0])
        if len(studies) > 1:
            file.create_group("devices/0").update({name: file[name] for name in file.keys() - {"devices"}})
            for number, study in enumerate(studies[1:], start=1):
                _write(file.create_group(f"devices/{number}"), study)
    return content.getvalue()


def _write(group: h5py.Group, study: Study) -> None:
    if study.targets is not None:
        group["targets"] = study.targets
    for name, side in {"software": study.software, "analog": study.analog, "ideal": study.chips.get(IDEAL)}.items():
        for quantity, values in side.draws.items() if side else ():
            group[f"{name}/{quantity}"] = values
