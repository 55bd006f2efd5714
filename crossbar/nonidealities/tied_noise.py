"""An intrinsic device's std is sigma(G), at the programmed conductance and not at the target."""

from crossbar.cell_kinds import cell_of
from crossbar.nonidealities.nonideality import NonIdeality, Timing
from crossbar.programming.conductance_map import Block
from crossbar.programming.spec import Spec


class TiedNoise(NonIdeality):
    name = "reachable stds"
    term = "read noise tied to conductance"
    remedy = "a device whose noise can be set apart from its conductance"
    timing = Timing.DESIGN
    card_off = {"kind": "tunable"}
    of_the_card = True
    limits_stds = True
    seen_by_training = True

    def is_active(self, spec: Spec) -> bool:
        return cell_of(spec).limit == self.name

    def on_devices(self, block: Block, spec: Spec, key: int) -> Block:
        return cell_of(spec).with_read_noise(block)

    def expected_devices(self, block: Block, spec: Spec) -> Block:
        return cell_of(spec).with_read_noise(block)
