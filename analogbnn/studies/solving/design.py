"""The search for the cheapest circuit whose trial passes."""

import math
from collections.abc import Iterator
from typing import Any

from analogbnn.deployment.cost import Cost, PlacedArray, cost_of, placed_arrays
from analogbnn.studies.solving.bisection import last_passing
from analogbnn.studies.solving.trials import Trial, Trials
from crossbar import Hardware
from crossbar.base_hardware import names_layer
from crossbar.nonidealities import active_anywhere
from crossbar.programming.spec import specify
from devices import Device

BITS, TILES, SLICES = tuple(range(12, 1, -1)), (512, 256, 128, 64, 32), (1, 2, 3)
_MORE_ADC_BITS = 2  # that are tried beyond the fewest, since they may allow a cheaper DAC
_CHEAP_TO_RAISE, _WORTH_A_TRIAL, _TRIALS_BY_LAYER = 0.01, 0.015, 16  # the first two are shares of the cost

Price = tuple[float, float]  # what is minimised, then energy to break ties


class DesignSearch:
    """`tried` holds each circuit's trial. Costs are estimated from one chip for each number of slices."""

    def __init__(self, trials: Trials, device: Device, hardware: Hardware) -> None:
        self.trials, self.device, self.given, self.keep = trials, device, hardware, trials.goal.keep
        self.tried: dict[Hardware, Trial] = {}
        self._arrays: dict[int, list[PlacedArray]] = {}
        sliceable = specify(device, hardware).levels and "slices" not in self.keep
        most_slices = 30 / math.log2(specify(device, hardware).levels or 2)
        self.slices = [each for each in SLICES if each <= most_slices] if sliceable else [hardware.slices or 1]
        self.bits = {
            name: (getattr(hardware, name),) if name in self.keep else BITS for name in ("adc_bits", "dac_bits")
        }
        self.richest = hardware.replace(**{name: values[0] for name, values in self.bits.items()})

    def cheapest(self, threshold: float) -> Hardware | None:
        """Slices, then input scaling, then tiles from the cheapest on, while that pays; then layer by layer."""
        best: Hardware | None = None
        tiles_matter = any(kind.follows_tile_size for kind in active_anywhere(self.device, self.given))
        for slices in self.slices:
            before, richest = best, self.richest.replace(slices=slices if slices > 1 else None)
            if not best and not tiles_matter and self.load(self._tilings(richest)[0]) > threshold:
                continue
            for scaling in [self.given.input_scaling] if "input_scaling" in self.keep else ["fixed", "per-read"]:
                for circuit in self._tilings(richest.replace(input_scaling=scaling)):
                    if found := self._fewest_bits(circuit, best, threshold):
                        best = found
                    elif best and not tiles_matter:
                        break
            if before and best is before:
                break
        return best and self._by_layer(best, threshold)

    def rule_out(self, failed: Hardware) -> None:
        """Its trial was too kind, as its neighbours' will be. So each converter now gets more bits than it had."""
        for name, values in self.bits.items():
            self.bits[name] = tuple(bits for bits in values if bits > getattr(failed, name)) or values[:1]

    def load(self, hardware: Hardware) -> float:
        self.tried[hardware] = self.trials(self.device, hardware)
        return self.tried[hardware].load

    def cost(self, hardware: Hardware) -> Cost:
        layers = self._placed(hardware.slices or 1)
        placed = [self._placed(hardware.for_layer(each.layer).slices or 1)[k] for k, each in enumerate(layers)]
        return cost_of(placed, self.trials.workload, hardware.cost.samples or 1, hardware)

    def price(self, hardware: Hardware) -> Price:
        cost = self.cost(hardware)
        return float(f"{getattr(cost, self.trials.goal.minimise):.9g}"), cost.energy or 0.0

    def _placed(self, slices: int) -> list[PlacedArray]:
        if slices not in self._arrays:
            bench = self.trials.bench
            bare: dict[str, Any] = {
                "row_resistance": None,
                "column_resistance": None,
                "layers": {},
                "slices": slices if slices > 1 else None,
            }
            plain = self.given.replace(**bare, column_scaling=self.given.column_scaling or bench.sampling.optimise)
            chip = bench.plain_chip(self.device, plain)
            self._arrays[slices] = placed_arrays(chip)
        return self._arrays[slices]

    def _tilings(self, hardware: Hardware) -> list[Hardware]:
        """From the cheapest. Of tiles that hold every layer whole, the smallest stands for all."""
        if "tiles" in self.keep:
            return [hardware]
        widest = max(max(each.array.inputs, each.array.outputs) for each in self._placed(hardware.slices or 1))
        sizes = [size for size in TILES if size < 2 * widest] or TILES[-1:]
        return sorted((hardware.replace(rows=size, columns=size) for size in sizes), key=self.price)

    def _fewest_bits(self, circuit: Hardware, best: Hardware | None, threshold: float) -> Hardware | None:
        """A circuit with other bits that passes and is cheaper than the `best`, if there is one."""

        def affordable(hardware: Hardware) -> bool:
            return best is None or self.price(hardware) < self.price(best)

        def fewest(name: str, hardware: Hardware, values: list[int]) -> int | None:
            start = 0 if best or 7 not in values else values.index(7)  # with a best, one failure rules out them all
            found = last_passing(
                lambda k: self.load(hardware.replace(**{name: values[k]})), len(values), threshold, start, 4
            )
            return values[found] if found >= 0 else None

        adcs, dacs, found = self.bits["adc_bits"], self.bits["dac_bits"], None
        within_reach = [bits for bits in adcs if affordable(circuit.replace(adc_bits=bits, dac_bits=dacs[-1]))]
        if (least := fewest("adc_bits", circuit, within_reach)) is None:
            return None
        for adc_bits in (bits for bits in range(least, least + _MORE_ADC_BITS + 1) if bits in adcs):
            chosen = circuit.replace(adc_bits=adc_bits)
            within_reach = [bits for bits in dacs if affordable(chosen.replace(dac_bits=bits))]
            if dac_bits := fewest("dac_bits", chosen, within_reach):
                best = found = chosen.replace(dac_bits=dac_bits)
        return found

    def _by_layer(self, uniform: Hardware, threshold: float) -> Hardware:
        """Layers that cost little get more, to make room. Then the step down that saves most is tried, and so on."""
        best, total, failed = uniform, self.price(uniform)[0], set[tuple[str, str]]()
        for layer, name in self._settings():
            raised = self._stepped(best, layer, name, +1)
            best = raised if raised and self.price(raised)[0] - self.price(best)[0] < _CHEAP_TO_RAISE * total else best
        for _ in range(_TRIALS_BY_LAYER):
            steps = {each: self._stepped(best, *each, -1) for each in self._settings() if each not in failed}
            prices = {each: self.price(lowered)[0] for each, lowered in steps.items() if lowered}
            if not prices or self.price(best)[0] - min(prices.values()) <= _WORTH_A_TRIAL * total:
                break
            step = min(prices, key=prices.__getitem__)
            if (lowered := steps[step]) and self.load(lowered) <= threshold:
                best = lowered
            else:
                failed.add(step)
        return best if self.price(best)[0] < (1 - _WORTH_A_TRIAL) * total else uniform

    def _settings(self) -> Iterator[tuple[str, str]]:
        """Each layer with each setting that it may have of its own. Those that the hardware names stay as they are."""
        first_uses = {each.array: each.layer for each in reversed(self._placed(self.slices[0]))}
        layers = dict.fromkeys(reversed(first_uses.values()))
        for layer in layers if len(layers) > 1 else ():
            if not any(names_layer(pattern, layer) for pattern in self.given.layers):
                yield from ((layer, name) for name in ("adc_bits", "dac_bits", "slices"))

    def _stepped(self, hardware: Hardware, layer: str, name: str, step: int) -> Hardware | None:
        value = (getattr(hardware.for_layer(layer), name) or 1) + step
        if value not in self.bits.get(name, self.slices):
            return None
        own: dict[str, Any] = hardware.layers.get(layer, {}) | {name: value}
        if value == (getattr(hardware, name) or 1):
            del own[name]
        return hardware.replace(layers={key: each for key, each in (hardware.layers | {layer: own}).items() if each})
