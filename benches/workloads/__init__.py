"""The programs that cranegrad and its peers are timed on. Nothing here needs PyTorch."""

from collections.abc import Callable, Sequence
from enum import StrEnum, auto
from random import Random

from workloads import fusion, models, networks, small
from workloads.workload import Sizer, Workload


class Group(StrEnum):
    FUSION = auto()
    MODEL = auto()
    SMALL = auto()
    NETWORK = auto()


MEMBERS: dict[Group, Sequence[Callable[[Sizer], Workload]]] = {
    Group.FUSION: fusion.WORKLOADS,
    Group.MODEL: models.WORKLOADS,
    Group.SMALL: small.WORKLOADS,
    Group.NETWORK: networks.WORKLOADS,
}
DEFINITIONS = {define.__name__: define for members in MEMBERS.values() for define in members}
GROUP_OF = {define.__name__: group for group, members in MEMBERS.items() for define in members}


def build(name: str, scale: float = 1, vary: int = 0) -> Workload:
    """`vary` is a seed that moves each nominal size by up to 30%, or 0 to move none."""
    random = Random(f"{name}{vary}")

    def size(nominal: int) -> int:
        return round(nominal * scale * (random.uniform(0.7, 1.3) if vary else 1))

    return DEFINITIONS[name](size)
