"""`hf:NAME`: a model of the hub, or of a folder. None of its code is run, and nothing is unpickled."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from analogbnn.nn.examples import Examples
from analogbnn.tasks.inference import task_for
from analogbnn.tasks.language_modelling import LanguageModelling
from analogbnn.training.loop import Training
from analogbnn.training.splits import Problem
from analogbnn.zoo.hugging_face import images, texts
from analogbnn.zoo.model import Model
from analogbnn.zoo.model_options import Options
from analogbnn.zoo.trained_models import without_training_set
from devices.errors import InputError, mistakes_in
from devices.extras import require

_WITH_ONE, _WITHOUT_A_POSTERIOR = 32, 4  # samples. A mean squared error needs far fewer than a distribution does


class _Kind(NamedTuple):
    """`auto_class` is that whose table has its architectures. `read` takes (path, network, preprocessor, options)."""

    auto_class: str
    takes_images: bool
    data: str
    read: Callable[[Path, Any, Any, Options], Examples]
    inputs: int


_KINDS = {
    "text classification": _Kind(
        "AutoModelForSequenceClassification", False, "a table of texts and labels", texts.labelled_texts, 50
    ),
    "text-to-text generation": _Kind(
        "AutoModelForSeq2SeqLM", False, "a table of texts and their targets", texts.text_pairs, 16
    ),
    "causal language modelling": _Kind("AutoModelForCausalLM", False, "a text file", texts.windows, 8),
    "image classification": _Kind(
        "AutoModelForImageClassification",
        True,
        "a folder with a folder of images for each class",
        images.labelled_images,
        30,
    ),
    "text embeddings": _Kind("AutoModel", False, "a table of texts, or a file with one on each line", texts.lines, 50),
    "image embeddings": _Kind("AutoModel", True, "a folder of images", images.any_images, 30),
}


def make(name: str, options: Options) -> Model:
    require("transformers", "a model of Hugging Face")
    place = name.partition(":")[2].strip()
    with mistakes_in(name), _loading():
        purpose, network, preprocessor = _loaded(os.path.expanduser(place))  # noqa: PTH111
    kind = _KINDS[purpose]
    is_plain = options.posterior in (None, "none")

    def load(given: Path | None) -> Problem:
        if given is None:
            raise InputError(f"{name} is for {purpose}, so it needs `data`: {kind.data}")
        test = read(given)
        known = read(options.calibration) if options.calibration else None
        if known is None and kind.read is texts.windows:
            known = texts.later_windows(given, network, preprocessor)
        with mistakes_in(name):
            task = task_for(
                network, test, "regression" if test.targets is not None and test.targets.is_floating_point() else None
            )
        if isinstance(task, LanguageModelling):
            task = LanguageModelling(decode=preprocessor.decode)
        assert task
        if options.posterior == "laplace" and test.targets is None:
            raise InputError("a Laplace posterior needs a likelihood, which embeddings lack; give a file of stds")
        shift = images.UPSIDE_DOWN if kind.takes_images else texts.shuffled_tokens(preprocessor)
        return Problem(
            task, without_training_set(test, known, options.posterior, shift if task.uncertainty_measure else None)
        )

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
        posterior="none",
        sampling={"engine": "auto", "samples": _WITHOUT_A_POSTERIOR if is_plain else _WITH_ONE, "inputs": kind.inputs},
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
    purpose = _purpose_of(config)
    if ".safetensors" not in (getattr(config, "transformers_weights", None) or ".safetensors"):
        raise InputError("its weights are a pickle, which can run code and is never loaded; save them as safetensors")
    network, found = getattr(transformers, _KINDS[purpose].auto_class).from_pretrained(
        place, use_safetensors=True, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
    )
    if missing := sorted(
        name for name in found["missing_keys"] if not name.startswith("pooler.") or _KINDS[purpose].takes_images
    ):
        raise InputError(f"its file lacks {missing[0]}, which would be random")
    network.config.use_cache = False
    reader = transformers.AutoImageProcessor if _KINDS[purpose].takes_images else transformers.AutoTokenizer
    if purpose in ("text classification", "text embeddings"):
        network.register_forward_pre_hook(texts.trim_padding, with_kwargs=True)
    if purpose == "text embeddings" and getattr(network, "pooler", None) is not None:
        network.pooler = None  # the tokens' mean is the embedding
    return purpose, network.eval().requires_grad_(False), reader.from_pretrained(place, trust_remote_code=False)


def _purpose_of(config: Any) -> str:
    """By the tables in which transformers lists each task's architectures."""
    import transformers

    architecture = (config.architectures or [None])[0]
    for purpose, kind in _KINDS.items():
        table = getattr(transformers, kind.auto_class)._model_mapping  # noqa: SLF001
        listed = table.get(type(config), ())
        for each in listed if isinstance(listed, tuple) else (listed,):
            takes = "pixel_values" if kind.takes_images else "input_ids"
            is_usable = each.main_input_name == takes and not (
                kind.auto_class == "AutoModel" and config.is_encoder_decoder
            )
            if is_usable and architecture in (each.__name__, None if kind.auto_class == "AutoModel" else each.__name__):
                return purpose
    raise InputError(f"it is a {architecture}, and the command knows {', '.join(_KINDS)}; call analogbnn.study")
