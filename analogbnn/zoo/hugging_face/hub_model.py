"""`hf:NAME`: a model of the hub, or of a folder. None of its code is run, and nothing is unpickled."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from analogbnn.nn.examples import Examples
from analogbnn.tasks.classification import Classification
from analogbnn.tasks.language_modelling import LanguageModelling
from analogbnn.tasks.task import Task
from analogbnn.training.loop import Training
from analogbnn.training.network_cache import weights_digest
from analogbnn.training.splits import Problem, Shift
from analogbnn.zoo.finished_models import without_training_set
from analogbnn.zoo.hugging_face import images, texts
from analogbnn.zoo.model import Model
from analogbnn.zoo.model_options import Options
from devices.errors import InputError, mistakes_in
from devices.extras import require


class _Kind(NamedTuple):
    """`endings` are those of its architectures' names. `read` takes (path, network, preprocessor, options)."""

    endings: tuple[str, ...]
    auto_class: str
    preprocessor: str
    data: str
    read: Callable[[Path, Any, Any, Options], Examples]
    task: Task
    shift: Shift | None
    inputs: int


_KINDS = {
    "text classification": _Kind(
        endings=("ForSequenceClassification",),
        auto_class="AutoModelForSequenceClassification",
        preprocessor="AutoTokenizer",
        data="a table of texts and labels",
        read=texts.labelled_texts,
        task=Classification(),
        shift=texts.SHUFFLED_TOKENS,
        inputs=50,
    ),
    "causal language modelling": _Kind(
        endings=("ForCausalLM", "LMHeadModel"),
        auto_class="AutoModelForCausalLM",
        preprocessor="AutoTokenizer",
        data="a text file",
        read=texts.windows,
        task=LanguageModelling(),
        shift=None,
        inputs=8,
    ),
    "image classification": _Kind(
        endings=("ForImageClassification",),
        auto_class="AutoModelForImageClassification",
        preprocessor="AutoImageProcessor",
        data="a folder with a folder of images for each class",
        read=images.labelled_images,
        task=Classification(),
        shift=images.UPSIDE_DOWN,
        inputs=30,
    ),
}


def make(name: str, options: Options) -> Model:
    require("transformers", "a model of Hugging Face")
    place = name.partition(":")[2].strip()
    with mistakes_in(name), _loading():
        purpose, network, preprocessor = _loaded(os.path.expanduser(place))  # noqa: PTH111
    kind = _KINDS[purpose]

    def load(given: Path | None) -> Problem:
        if given is None:
            raise InputError(f"{name} is for {purpose}, so it needs `data`: {kind.data}")
        test, known = read(given), read(options.calibration) if options.calibration else None
        return Problem(kind.task, without_training_set(test, known, options.posterior, kind.shift))

    def read(path: Path) -> Examples:
        if not path.exists():
            raise InputError(f"{path}: there is no such file or folder")
        with mistakes_in(path):
            return kind.read(path, network, preprocessor, options)

    return Model(
        name=name,
        description=f"The pretrained {type(network).__name__} {place}, for {purpose}.",
        load=load,
        build=lambda: network,
        training=Training(epochs=0, batch_size=16, learning_rate=2e-5),
        initial_std=0.001,
        prior_std=1.0,
        pretrained=True,
        identity=weights_digest(network),
        posterior="none",
        sampling={"engine": "auto", "samples": 32, "inputs": kind.inputs},
    )


@contextmanager
def _loading() -> Iterator[None]:
    """Transformers would otherwise ask the hub to convert a model that has only a pickle."""
    before = os.environ.get(switch := "DISABLE_SAFETENSORS_CONVERSION")
    os.environ[switch] = "1"
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each format and each model has its own exceptions
        raise InputError(
            "it cannot be loaded. It must be a model of the hub or a folder, with weights in safetensors and no "
            f"code of its own ({type(error).__name__}: {' '.join(str(error).split())[:300]})"
        ) from error
    finally:
        os.environ.pop(switch) if before is None else os.environ.update({switch: before})


def _loaded(place: str) -> tuple[str, nn.Module, Any]:
    import transformers

    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(place, trust_remote_code=False)
    architecture = (config.architectures or ["model with no head"])[0]
    purpose = next((name for name, kind in _KINDS.items() if architecture.endswith(kind.endings)), None)
    if purpose is None:
        raise InputError(f"it is a {architecture}, and the command knows {', '.join(_KINDS)}; call analogbnn.study")
    if ".safetensors" not in (getattr(config, "transformers_weights", None) or ".safetensors"):
        raise InputError("its weights are a pickle, which can run code and is never loaded; save them as safetensors")
    network, found = getattr(transformers, _KINDS[purpose].auto_class).from_pretrained(
        place, use_safetensors=True, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
    )
    if missing := sorted(found["missing_keys"]):
        raise InputError(f"its file lacks {missing[0]}, which would be random")
    network.config.use_cache = False
    preprocessor = getattr(transformers, _KINDS[purpose].preprocessor).from_pretrained(place, trust_remote_code=False)
    if purpose == "text classification":
        network.register_forward_pre_hook(texts.trim_padding, with_kwargs=True)
    return purpose, network.eval().requires_grad_(False), preprocessor
