"""Which task a network and its targets make."""

from collections.abc import Mapping

import torch
from torch import nn

from analogbnn.nn.batches import beside, call
from analogbnn.nn.examples import Data, Examples, all_targets
from analogbnn.nn.outputs import is_multi_label, main_output, setting, writes_text
from analogbnn.nn.randomness import sampling
from analogbnn.tasks.classification import Classification
from analogbnn.tasks.embeddings import Embeddings
from analogbnn.tasks.language_modelling import LanguageModelling, are_next_tokens
from analogbnn.tasks.monte_carlo import draw
from analogbnn.tasks.regression import Regression, SharedNoise, target_spread
from analogbnn.tasks.task import Task
from devices.errors import InputError
from devices.settings import unknown

_KINDS = ["classification", "multi-label", "regression"]
_TO_SEE_A_SIGMOID = 128


def task_for(network: nn.Module, data: Data, task: Task | str | None) -> Task | None:
    """`task`, checked against the network and the targets; or that of a kind; or by default, what the model declares,
    or classes for targets of an integer type."""
    if not isinstance(task, Task | str | None):
        raise InputError(f"task must be analogbnn.Regression(), analogbnn.Classification() or None, not {task!r}")
    if isinstance(task, str) and task not in _KINDS:
        raise InputError(unknown("task", task, _KINDS))
    first = next(data.parts())[:_TO_SEE_A_SIGMOID]
    if task is None or (task == "classification" and is_multi_label(network)):
        task = declared_task(network, first[:2])
    if task == "multi-label":
        task = Classification(one_logit=True)
        _refuse_sigmoids(network, first)
    if not isinstance(task, Task):
        task = _of_its_targets(network, data, first, task)
    if task:
        task.check_network(network, first.inputs)
    for part in data.parts() if task and first.targets is not None else ():
        task.check_targets(part.targets, draw(network, part[:1].inputs, 2, task, 0))  # type: ignore[union-attr]
    return task


def declared_task(network: nn.Module, some: Examples) -> Task | str | None:
    """By a Hugging Face model's config and outputs. Without targets, a classifier's logits are compared as they are."""
    if is_multi_label(network):
        return "multi-label"
    if setting(network, "problem_type") == "regression" and some.targets is not None:
        return "regression"
    if writes_text(network):
        has_own_targets = some.targets is not None and not are_next_tokens(some.inputs, some.targets)
        return None if has_own_targets and setting(network, "is_encoder_decoder") else LanguageModelling()
    if setting(network, "model_type") is None:
        return None
    with sampling(network, 0):
        output = call(network, beside(network, some.inputs, copy=True))
    has_no_head = isinstance(output, Mapping) and next(iter(output), None) == "last_hidden_state"
    return Embeddings() if has_no_head else None


def _of_its_targets(network: nn.Module, data: Data, first: Examples, kind: str | None) -> Task | None:
    if first.targets is None:
        if kind == "regression":
            raise InputError("a regression without targets needs its likelihood: pass analogbnn.Regression()")
        return Classification() if kind else None
    outputs = _outputs(network, first[:8])
    if kind == "regression" or (kind is None and first.targets.is_floating_point()):
        if kind is None and torch.isin(all_targets(data).double(), torch.arange(2)).all():
            raise InputError(
                'the targets are all 0.0 or 1.0; set the task to "classification", "multi-label" or "regression"'
            )
        return _regression(outputs.reshape(len(outputs), -1), all_targets(data))
    task = _classification(outputs, first.targets[:8])
    if task.one_logit:
        _refuse_sigmoids(network, first)
    return task


def _outputs(network: nn.Module, examples: Examples) -> torch.Tensor:
    with sampling(network, 0):
        return main_output(call(network, beside(network, examples.inputs, copy=True)), len(examples))


def _refuse_sigmoids(network: nn.Module, examples: Examples) -> None:
    """As logits, such outputs would make every example positive. A declared head gives logits."""
    parts = (_outputs(network, examples[start : start + 8]) for start in range(0, len(examples), 8))
    if not is_multi_label(network) and all(0 <= each.min() <= each.max() <= 1 for each in parts):
        raise InputError(
            "every output lies in [0, 1], as probabilities do; leave out the model's sigmoid, so that it gives logits. "
            "If they are logits, pass analogbnn.Classification(one_logit=True)"
        )


def _regression(outputs: torch.Tensor, targets: torch.Tensor) -> Task:
    width = outputs.shape[1]
    count = targets[0].numel()
    if width not in (count, 2 * count):
        raise InputError(
            f"for a regression on {count} targets the model must give {count} or {2 * count} outputs, not "
            f"{width}; classes need targets of an integer type"
        )
    return SharedNoise(spread=target_spread(targets)) if width == count else Regression()


def _classification(outputs: torch.Tensor, targets: torch.Tensor) -> Classification:
    if outputs[0].numel() == targets[0].numel():
        if outputs[0].numel() > 1 and (targets.flatten(1).sum(1) == 1).all():
            raise InputError(
                "the targets look one-hot; give each example's class, as y.argmax(1). For labels that are independent "
                'of each other, set the task to "multi-label"'
            )
        return Classification(one_logit=True)
    axis = None
    if targets[0].numel() > 1:
        if outputs.shape[:-1] == targets.shape == outputs[:, 0].shape:
            raise InputError(
                f"the classes could lie on axis 1 or on the last of the outputs, of shape {tuple(outputs.shape)}; "
                "pass analogbnn.Classification(class_axis=1), or -1"
            )
        axis = -1 if outputs.shape[:-1] == targets.shape else 1
    sums = outputs.sum(axis or -1).float()
    if outputs.min() >= 0 and torch.allclose(sums, torch.ones_like(sums)):
        raise InputError("the model gives probabilities; leave out its softmax, so that it gives logits")
    return Classification(class_axis=axis)
