"""Turns a scope and a machine into the visits of each round."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations, permutations

from linkprobe.capture.plan.steps import ALIGNMENT_BYTES, Pair, Plan, Step, Visit
from linkprobe.capture.runtime.pattern import WORD_BYTES
from linkprobe.schemas.tables import Cell, Link
from linkprobe.schemas.units import GIB, MIB
from linkprobe.schemas.vocabulary import Engine, Initiator, Load, Operation, Route, Suite, host_id

# Many times any GPU's cache.
DEVICE_MEMORY_BYTES = GIB
HOST_MEMORY_BYTES = 512 * MIB

# Large enough to saturate a link, and small enough for every transfer to have a destination of its own.
LOAD_BYTES = 64 * MIB

_SMALL_COPY_BYTES = 16

# On such links the largest size costs little time, and a smaller one would not reach the full rate.
_FAST_LINK_GB_PER_S = 250.0

# Without a switch, CUDA allows a GPU at most eight peers at once.
MAX_UNSWITCHED_GROUP = 9


@dataclass(frozen=True)
class Scope:
    """How much to measure."""

    suites: tuple[Suite, ...]
    sizes: tuple[int, ...]
    rounds: int
    # The largest size of all but the main tests, wherever a link is slow enough for that to matter.
    secondary_bytes: int
    # Otherwise only what a verdict needs, a policy's floors included: no pull, latency or host memory.
    thorough: bool
    # One thread takes as long over host memory as all the GPU's tests together, and no verdict needs it.
    with_one_thread: bool = False
    soaks: bool = False


@dataclass(frozen=True)
class Machine:
    """What the plan needs to know of the machine."""

    gpus: tuple[str, ...]
    links: Mapping[Pair, Link]
    # For each GPU, its nearest NUMA node, then perhaps a remote one.
    host_nodes: Mapping[str, tuple[int, ...]]
    # The size of each GPU's source buffer and of its target buffer; and of each NUMA node's buffer.
    device_bytes: int
    host_bytes: int
    cpu_threads: int
    # On less, a test of device memory would measure its cache, so it is left out.
    least_memory_test_bytes: int
    # HIP copies directly whenever it can, and on AMD's links only a kernel shows the full rate.
    needs_kernel_copies: bool

    def has_access(self, gpu: str, peer: str) -> bool:
        return bool(self.links[gpu, peer].peer_access)

    def has_mutual_access(self, gpu: str, peer: str) -> bool:
        """A staged copy can block its caller, so two of them would not run at the same time."""
        return self.has_access(gpu, peer) and self.has_access(peer, gpu)

    def nearest_host(self, gpu: str) -> str:
        return host_id(self.host_nodes[gpu][0])

    @property
    def pinned_nodes(self) -> list[int]:
        return sorted(set(chain(*self.host_nodes.values())))

    @property
    def allows_all_access(self) -> bool:
        """Whether every pair may have peer access at the same time."""
        switched = all(self.links[pair].switched for pair in permutations(self.gpus, 2))
        return switched or len(self.gpus) <= MAX_UNSWITCHED_GROUP


def make_plan(scope: Scope, machine: Machine) -> Plan:
    suites = {Suite.PEER: _peer_visits, Suite.HOST: _host_visits, Suite.MEMORY: _memory_visits}
    alone = [visits(scope, machine) for suite, visits in suites.items() if suite in scope.suites]
    loaded = _load_visits(scope, machine) if Suite.LOAD in scope.suites else ()
    controls = _control_visits(scope, machine) if Suite.PEER in scope.suites else ()
    return Plan(scope.rounds, tuple(controls), tuple(chain(*alone)), tuple(loaded))


def fitted(sizes: Sequence[int], limit: int) -> list[int]:
    return sorted({min(size, limit) for size in sizes})


def power_of_two_within(size: float) -> int:
    return 1 << (max(int(size), 1).bit_length() - 1)


def room_for_each(buffer_bytes: int, transfers: int) -> int:
    return power_of_two_within(max(buffer_bytes // transfers, ALIGNMENT_BYTES))


def host_cell(src: str, dst: str, size: int, load: Load = Load.ALONE) -> Cell:
    """The GPU does the work in both directions."""
    initiator = Initiator.DST if src.startswith("host") else Initiator.SRC
    return Cell(src, dst, initiator=initiator, load=load, bytes=size)


def _small_copy(cell: Cell) -> Step:
    return Step((replace(cell, operation=Operation.LATENCY, bytes=_SMALL_COPY_BYTES),))


def _chase(memory: str, gpu: str) -> Step:
    return Step((Cell(memory, gpu, Operation.LATENCY, Engine.KERNEL, Initiator.DST, bytes=WORD_BYTES),))


def _control_visits(scope: Scope, machine: Machine) -> Iterator[Visit]:
    size = min(scope.secondary_bytes, machine.device_bytes)
    for src, dst in permutations(machine.gpus, 2):
        yield [Step((Cell(src, dst, route=Route.STAGED, bytes=size),))]


def _peer_visits(scope: Scope, machine: Machine) -> Iterator[Visit]:
    pairs = list(permutations(machine.gpus, 2))
    sizes = fitted(scope.sizes, machine.device_bytes)
    secondary_bytes = min(scope.secondary_bytes, machine.device_bytes)
    all_fast = all((machine.links[pair].nominal_gb_per_s or 0) >= _FAST_LINK_GB_PER_S for pair in pairs)
    for src, dst in pairs:
        push = Cell(src, dst, bytes=sizes[-1] if all_fast else secondary_bytes)
        pull = replace(push, initiator=Initiator.DST)
        steps = [Step((replace(push, bytes=size),), every_round=True) for size in sizes]
        if machine.has_access(src, dst) and (scope.thorough or machine.needs_kernel_copies):
            steps.append(Step((replace(push, engine=Engine.KERNEL),)))
        if scope.thorough:
            steps += [Step((pull,)), _small_copy(push)]
            if machine.has_access(dst, src):
                steps += [Step((replace(pull, engine=Engine.KERNEL),)), _chase(src, dst)]
        yield steps


def _host_visits(scope: Scope, machine: Machine) -> Iterator[Visit]:
    for gpu in machine.gpus:
        for host in map(host_id, machine.host_nodes[gpu]):
            nearest = host == machine.nearest_host(gpu)
            for src, dst in ((host, gpu), (gpu, host)):
                cells = [host_cell(src, dst, size) for size in fitted(scope.sizes, machine.host_bytes)]
                secondary = [cell for cell in cells if (cell.bytes or 0) <= scope.secondary_bytes]
                steps = [Step((cell,), every_round=nearest) for cell in (cells if nearest else secondary)]
                if scope.thorough and nearest:
                    steps += [Step((replace(cell, engine=Engine.KERNEL),)) for cell in secondary]
                if scope.thorough:
                    steps += [_small_copy(cells[0]), *([_chase(host, gpu)] if src == host else [])]
                yield steps


def _memory_visits(scope: Scope, machine: Machine) -> Iterator[Visit]:
    size = min(DEVICE_MEMORY_BYTES, machine.device_bytes)
    for gpu in machine.gpus if size >= machine.least_memory_test_bytes else ():
        cells = [
            Cell(gpu, gpu, operation, Engine.KERNEL, bytes=size)
            for operation in (Operation.READ, Operation.WRITE, Operation.COPY)
        ]
        yield [Step((cell,)) for cell in [*cells, Cell(gpu, gpu, bytes=size)]]
    size = min(HOST_MEMORY_BYTES, machine.host_bytes)
    for host in sorted({machine.nearest_host(gpu) for gpu in machine.gpus}) if scope.thorough else ():
        cells = [
            Cell(host, host, operation, Engine.CPU, bytes=size, threads=threads)
            for operation in (Operation.WRITE, Operation.READ)
            for threads in sorted({1 if scope.with_one_thread else machine.cpu_threads, machine.cpu_threads})
        ]
        yield [Step((cell,)) for cell in cells]


def _load_visits(scope: Scope, machine: Machine) -> Iterator[Visit]:
    def share(buffer_bytes: int, transfers: int) -> int:
        return min(LOAD_BYTES, max(scope.sizes), room_for_each(buffer_bytes, transfers))

    def together(cells: Sequence[Cell]) -> Visit:
        return [Step(tuple(cells))]

    for pair in combinations(machine.gpus, 2):
        if machine.has_mutual_access(*pair):
            size = share(machine.device_bytes, 1)
            yield together(
                [Cell(src, dst, load=Load.BIDIRECTIONAL, bytes=size) for src, dst in permutations(pair)]
            )

    inbound = [(machine.nearest_host(gpu), gpu) for gpu in machine.gpus]
    for pair in inbound:
        size = share(machine.host_bytes, 2)
        yield together([host_cell(src, dst, size, Load.BIDIRECTIONAL) for src, dst in permutations(pair)])
    if len(machine.gpus) > 1:
        hosts = [host for host, _ in inbound]
        size = share(machine.host_bytes, max(map(hosts.count, hosts)))
        yield together([host_cell(host, gpu, size, Load.ALL_HOST) for host, gpu in inbound])
        yield together([host_cell(gpu, host, size, Load.ALL_HOST) for host, gpu in inbound])

    groups = _all_to_all_groups(machine)
    size = share(machine.device_bytes, max(2, *map(len, groups)) - 1)
    for group in groups:
        pairs = [(src, dst) for src, dst in permutations(group, 2) if machine.has_mutual_access(src, dst)]
        # Behind a switch a GPU's copies take turns on one engine, so each GPU starts with a different peer.
        pairs.sort(key=lambda pair: (group.index(pair[1]) - group.index(pair[0])) % len(group))
        if len(pairs) > 2:
            yield together([Cell(src, dst, load=Load.ALL_TO_ALL, bytes=size) for src, dst in pairs])


def _all_to_all_groups(machine: Machine) -> list[tuple[str, ...]]:
    if machine.allows_all_access:
        return [machine.gpus]
    groups = -(-len(machine.gpus) // MAX_UNSWITCHED_GROUP)
    length = -(-len(machine.gpus) // groups)
    return [machine.gpus[start : start + length] for start in range(0, len(machine.gpus), length)]
