"""The optimised mapping of a network: layer by layer, each fitted to the inputs that the chip will give it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from analogbnn.deployment.array_map import ArrayMap
from analogbnn.deployment.input_statistics import Collector
from analogbnn.deployment.site import Site, Unit, transposed, units_of
from analogbnn.nn.examples import Data
from analogbnn.nn.layer import Layer
from analogbnn.nn.low_rank import posterior_of
from analogbnn.nn.mean_field import MeanFieldMap
from analogbnn.nn.operations.convolutions import Col2Im
from analogbnn.nn.posterior import Posterior
from analogbnn.progress import Progress
from crossbar import Array
from crossbar.calibration import FittedDac, TypicalInputs, fit_ranges
from crossbar.mapping.mapper import Mapping, column_targets, map_weights
from crossbar.mapping.nearest import held, held_means
from crossbar.mapping.reads import Calibration, Reads
from crossbar.programming.spec import Spec
from devices.errors import InputError
from devices.shapes.law import Floats


def optimised_maps(
    software: nn.Module, shadow: nn.Module, site: Site, typical: Data, progress: Progress, keep_targets: bool = False
) -> dict[Layer, ArrayMap]:
    """`shadow` is a second copy of the `software` network, which is changed as the layers are mapped."""
    units = units_of(site.layers)
    collector = Collector(software, shadow, units, typical, site.options.seed)
    maps: dict[Layer, ArrayMap] = {}
    sources: dict[Unit, list[Mapping]] = {}
    dacs: dict[Unit, list[FittedDac]] = {}
    for stage in collector.stages():
        owners = {unit.source or unit for unit in stage} - {*sources}
        wanted = {*stage, *owners, *(unit for unit in units if unit.source in owners)}
        reads = collector.collect([unit for unit in units if unit in wanted and not unit.looks_up])
        for unit in stage:
            owner = unit.source or unit
            if owner not in sources:
                turned = next((reads.get(each) for each in units if each.source is owner), None)
                dacs[owner] = _fitted_dacs(owner, site, reads.get(owner), collector)
                sources[owner] = _mappings(owner, site, reads.get(owner), turned and turned[0], dacs[owner])
                arrays = site.programmed(owner, [each.targets for each in sources[owner]])
                maps |= dict.fromkeys(owner.layers, owner.map_of(arrays, site.hardware))
            if unit.source:
                maps |= dict.fromkeys(unit.layers, unit.map_of(transposed(maps[owner.first]), site.hardware))
            reads_found = reads.pop(unit, None)
            _finish(unit, maps[unit.first], sources[owner], dacs.get(unit), site, reads_found, collector)
            if keep_targets and reads_found:
                maps[unit.first].targets = [each.targets for each in sources[owner]]
            if not any(each.source is owner for each in units):
                sources[owner] = []  # its memory is no longer needed
            progress("Optimising the mapping", len({*maps.values()}), len(units))
    return maps


def _typical(unit: Unit, reads: tuple[Reads, Reads], group: int, collector: Collector) -> TypicalInputs:
    fit, held_out = (_of_group(each, group, unit.first.operation.groups).chip for each in reads)
    return TypicalInputs(fit, held_out, max(1.0, collector.reads[unit] / len(collector.typical)))


def _fitted_dacs(unit: Unit, site: Site, reads: tuple[Reads, Reads] | None, collector: Collector) -> list[FittedDac]:
    if reads is None:
        return []
    if not all(each.chip.isfinite().all() and each.software.isfinite().all() for each in reads):
        raise InputError(f"layer {unit.first.label!r}: the calibration inputs give it NaN or infinite values")
    weights = ((torch.from_numpy(mean).float(), torch.from_numpy(std).float()) for mean, std in unit.weights())
    hardware = site.spec(unit).hardware
    return [FittedDac.of(hardware, *each, _typical(unit, reads, k, collector)) for k, each in enumerate(weights)]


def _mappings(
    unit: Unit, site: Site, reads: tuple[Reads, Reads] | None, backwards: Reads | None, dacs: list[FittedDac]
) -> list[Mapping]:
    spec, weights = site.spec(unit), unit.weights()
    if unit.looks_up and (spec.steps or spec.programming or spec.device_std):
        return [Mapping(column_targets(*weights[0], spec), steps=("column gains",))]
    if reads is None or posterior_of(unit.first).fixed:
        return [map_weights(mean, std, spec) for mean, std in weights]
    mappings = []
    for group, (mean, std) in enumerate(weights):
        fit, held_out, back = (each and _of_group(each, group, len(weights)) for each in (*reads, backwards))
        assert fit and held_out
        fit, held_out = (Reads(dacs[group](each.chip), each.software) for each in (fit, held_out))
        calibration = Calibration(fit, held_out, back, shifts=not isinstance(unit.first.operation, Col2Im))
        mappings.append(
            map_weights(mean, std, spec, calibration, site.seed(unit, group) if site.options.write_verify else None)
        )
    return mappings


def _finish(
    unit: Unit,
    array_map: ArrayMap,
    mappings: list[Mapping],
    dacs: list[FittedDac] | None,
    site: Site,
    reads: tuple[Reads, Reads] | None,
    collector: Collector,
) -> None:
    """Set the ranges and the digital gains and shifts, and give the shadow network what the layer now computes."""
    spec, weights = site.spec(unit.source or unit), unit.weights()
    array_map.steps = tuple(dict.fromkeys(step for each in mappings for step in each.steps))
    means, shifts = [], []
    for group, (array, mapping, (wanted, std)) in enumerate(zip(array_map.arrays, mappings, weights, strict=True)):
        assert isinstance(array, Array)
        expected = held_means(mapping.targets, spec) if mapping.expected is None else mapping.expected
        mean = torch.from_numpy(expected.T if unit.source else expected).float()
        shift = torch.zeros(mean.shape[1]) if mapping.shift is None or unit.source else torch.from_numpy(mapping.shift)
        gain, real_shift = torch.ones_like(shift), shift
        if not unit.source and "output variances" in mapping.steps:
            array.unreached[:2] = torch.tensor(_out_of_range(mapping, std, spec))
        if reads:
            fit = _of_group(reads[0], group, len(weights))
            fit_ranges(array, _typical(unit, reads, group, collector), dacs[group] if dacs else None)
            if unit.source and not isinstance(unit.first.operation, Col2Im):
                shift = real_shift = fit.software.mean(0) @ torch.from_numpy(wanted).float() - fit.chip.mean(0) @ mean
            if site.options.recalibrate:
                aim, real = fit.chip @ mean + shift, array.mean_outputs(fit.chip)
                gain = torch.where(real.std(0) > 1e-5 * real.abs().mean(0), aim.std(0) / real.std(0), 1)
                real_shift = aim.mean(0) - gain * real.mean(0)
        columns = slice(group * array.outputs, (group + 1) * array.outputs)
        array_map.gain.data[columns], array_map.shift[columns] = gain, real_shift
        means.append(mean)
        shifts.append(shift)
    for layer in unit.layers:
        _give(collector.twin[layer], means, torch.cat(shifts))
        if reads and not unit.source and len(weights) == 1 and not isinstance(layer.operation, Col2Im):
            _add_converters(collector.twin[layer], array_map.arrays[0].readout)


def _give(layer: Layer, means: Sequence[torch.Tensor], shift: torch.Tensor) -> None:
    """Its noise stays as it was, so that it draws what the software layer draws."""
    old = posterior_of(layer)
    weight = torch.cat([mean if layer.operation.transposed else mean.T for mean in means]).reshape(layer.size)
    posterior = Posterior(
        nn.Parameter(weight.to(old.mean), requires_grad=False), old.std.detach(), old.prior_std, old.shape
    )
    layer.map = MeanFieldMap(posterior.requires_grad_(False), 0)
    layer.map.std_gain = float(posterior.std.any())
    if shift.any():
        shift = shift.to(old.mean)
        layer.map.register_forward_hook(lambda _, given, y: layer.operation.add_bias(y, shift))


def _add_converters(layer: Layer, readout: Any) -> None:
    """Later layers then do not lean on small differences that the converters drown. One coarser conversion of the sum
    stands for those of its tiles."""
    fixed = readout.hardware.input_scaling == "fixed"

    def rounded(values: torch.Tensor, step: torch.Tensor) -> torch.Tensor:
        return ((values / step.clamp_min(1e-30)).round_() * step).to(values.dtype)

    def dac(_: nn.Module, arguments: tuple) -> tuple:
        bound = readout.input_range
        return arguments[0], rounded(arguments[1].clamp(-bound, bound), readout.dac.step(bound))

    def adc(_: nn.Module, arguments: tuple, y: torch.Tensor) -> torch.Tensor:
        step = readout.adc.step(readout.output_ranges).square().sum((0, 1)).sqrt()
        return rounded(y, layer.operation.add_bias(y.new_zeros(()), step))

    if fixed and readout.dac.bits:
        layer.map.register_forward_pre_hook(dac)
    if fixed and readout.adc.bits and not readout.hardware.bit_serial:
        layer.map.register_forward_hook(adc)


def _out_of_range(mapping: Mapping, wanted: Floats, spec: Spec) -> tuple[int, int]:
    """How many of the wanted stds lie below the device's floor, and above its ceiling."""
    found = held(replace(mapping.targets, std=wanted), spec)
    return int(np.sum(found.clipped & (found.std > wanted))), int(np.sum(found.clipped & (found.std < wanted)))


def _of_group(reads: Reads, group: int, groups: int) -> Reads:
    return (
        reads
        if groups == 1
        else Reads(*(each.chunk(groups, 1)[group].contiguous() for each in (reads.chip, reads.software)))
    )
