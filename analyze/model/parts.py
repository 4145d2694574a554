"""The parts of a machine that can be blamed, and the pairs of endpoints that copies run between."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations

from linkprobe.schemas.vocabulary import Word, endpoint_order, is_gpu

Pair = tuple[str, str]


class Medium(Word):
    """What carries a copy. Blame follows it: a slow staged copy says nothing of the pair's NVLink."""

    DIRECT = "direct"
    MULTI_HOP = "multi-hop"
    PCIE = "pcie"
    STAGED = "staged"
    UNKNOWN = "unknown"
    HOST = "host"
    MEMORY = "memory"
    COLLECTIVE = "collective"


FABRIC = frozenset({Medium.DIRECT, Medium.MULTI_HOP})


class PartKind(Word):
    """From the narrowest to the widest."""

    DIRECTION = "direction"
    LINK = "link"
    FABRIC_PORT = "fabric-port"
    HOST_LINK = "host-link"
    MEMORY = "memory"
    GPU = "gpu"
    NETWORK_CARD = "network-card"
    SWITCH = "switch"
    SOCKET = "socket"
    SOCKET_LINK = "socket-link"
    # Pairs that have no part in common.
    SCATTERED = "scattered"
    MACHINE = "machine"


BETWEEN_GPUS = (PartKind.DIRECTION, PartKind.LINK)
ABOVE_GPUS = (PartKind.HOST_LINK, PartKind.SWITCH, PartKind.SOCKET)


@dataclass(frozen=True)
class Part:
    kind: PartKind
    # A direction's source and destination, a link's ends, or the GPUs that have or share the part.
    gpus: tuple[str, ...] = ()
    # A switch's bus address, a socket's NUMA node, or the title of a part that has no GPUs.
    name: str | None = None

    @property
    def blamed(self) -> tuple[str, ...]:
        """Either end of a link may be at fault, or neither, so a link blames no GPU."""
        return () if self.kind in BETWEEN_GPUS else self.gpus

    def carries(self, pair: Pair, medium: Medium) -> bool:
        """Whether a fault in this part would show in such a copy."""
        if self.kind is PartKind.DIRECTION:
            return pair == self.gpus
        if self.kind is PartKind.LINK:
            return set(pair) == set(self.gpus)
        if pair[0] not in self.gpus and pair[1] not in self.gpus:
            return False
        if self.kind is PartKind.FABRIC_PORT:
            return medium in FABRIC
        if self.kind in ABOVE_GPUS:
            return medium not in FABRIC and medium is not Medium.MEMORY
        return self.kind is PartKind.GPU or medium is Medium.MEMORY


WHOLE_MACHINE = Part(PartKind.MACHINE)


def in_order(endpoints: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(endpoints), key=endpoint_order))


def pairs_in_order(pairs: Iterable[Pair]) -> tuple[Pair, ...]:
    return tuple(sorted(set(pairs), key=pair_order))


def pair_order(pair: Pair) -> tuple[tuple[bool, int], ...]:
    return endpoint_order(pair[0]), endpoint_order(pair[1])


def pairs_of(gpus: Iterable[str]) -> tuple[Pair, ...]:
    """Each two once."""
    return tuple(combinations(gpus, 2))


def gpus_in(pairs: Iterable[tuple[str, str]]) -> list[str]:
    return sorted({end for pair in pairs for end in pair if is_gpu(end)}, key=endpoint_order)


def undirected(pair: Pair) -> Pair:
    first, second = sorted(pair, key=endpoint_order)
    return first, second


def unit_of(pair: Pair) -> Pair:
    """A GPU has one host link, whichever NUMA node a copy ends at."""
    return pair[0] if is_gpu(pair[0]) else "host", pair[1] if is_gpu(pair[1]) else "host"
