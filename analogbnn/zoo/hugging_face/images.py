"""A folder with a folder of images for each class, as a Hugging Face model's inputs."""

import warnings
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageOps

from analogbnn.nn.examples import Examples
from analogbnn.nn.outputs import is_multi_label
from analogbnn.training.splits import Shift
from analogbnn.zoo.hugging_face.class_names import class_numbers
from analogbnn.zoo.model_options import Options
from devices.errors import InputError

MOST_IMAGES = 2000
UPSIDE_DOWN = Shift("test images upside down", lambda inputs, _: {"pixel_values": inputs["pixel_values"].flip(2)})
_ENDINGS, _FORMATS = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"), ("JPEG", "PNG", "BMP", "WEBP", "TIFF")


def labelled_images(path: Path, network: Any, processor: Any, options: Options) -> Examples:
    files = _files(path)
    if not files or min(len(each.parts) for each in files) < 2:
        raise InputError("it must be a folder that has a folder of images for each class, and no image beside them")
    if is_multi_label(network) or len(network.config.id2label) < 2:
        raise InputError(
            "a folder gives an image one class, and this model's outputs are no classes; call analogbnn.study"
        )
    classes = class_numbers([each.parts[0] for each in files], network.config.id2label)
    inputs, chosen = _read(path, files, processor)
    return Examples(inputs, classes[chosen])


def any_images(path: Path, network: Any, processor: Any, options: Options) -> Examples:
    if len(files := _files(path)) < 2:
        raise InputError("it must be a folder with at least two images")
    return Examples(_read(path, files, processor)[0])


def _files(path: Path) -> list[Path]:
    """Hidden files, and the folder that macOS adds to an archive, are passed over."""
    found = (each.relative_to(path) for each in sorted(path.rglob("*")) if each.suffix.lower() in _ENDINGS)
    return [each for each in found if not any(part.startswith((".", "__MACOSX")) for part in each.parts)]


def _read(path: Path, files: list[Path], processor: Any) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
    """The inputs, and which files they are."""
    chosen = torch.randperm(len(files), generator=torch.Generator().manual_seed(0))[:MOST_IMAGES].sort().values
    if len(chosen) < len(files):
        warnings.warn(f"{path}: a random {MOST_IMAGES:,} of its {len(files):,} images are used", stacklevel=2)
    pixels = [_pixels(path, files[k], processor) for k in chosen.tolist()]
    if len({each.shape for each in pixels}) > 1:
        raise InputError("the model's processor leaves the images in different sizes; give them all one size")
    return {"pixel_values": torch.cat(pixels)}, chosen


def _pixels(folder: Path, file: Path, processor: Any) -> torch.Tensor:
    try:
        with Image.open(folder / file, formats=_FORMATS) as image:
            upright = ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, SyntaxError, Image.DecompressionBombError):
        raise InputError(f"{file}: the image is corrupt or too large; replace or remove it") from None
    return processor(upright, return_tensors="pt")["pixel_values"]
