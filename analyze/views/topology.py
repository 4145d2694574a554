"""A machine's topology as tables of text, for the terminal and the HTML report alike. Nothing is escaped."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from linkprobe.analyze.model.layout import peer_links
from linkprobe.analyze.model.machine import Machine
from linkprobe.analyze.model.wording import pcie_text
from linkprobe.schemas.capture import Capture
from linkprobe.schemas.ports import ACTIVE, in_port_order
from linkprobe.schemas.tables import Device, Link, Port
from linkprobe.schemas.vocabulary import DeviceStatus, LinkClass, LinkType, endpoint_order, is_gpu

DIAGONAL = "X"
NOT_KNOWN = "N/A"

_Row = TypeVar("_Row", Device, Port)


@dataclass(frozen=True)
class FactTable:
    title: str
    columns: Sequence[str]
    # By each row's name. A row with one entry has that value in every column.
    rows: Mapping[str, Sequence[str]]


def _text(value: object) -> str | None:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return None if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def _class(link: Link) -> str | None:
    return None if link.link_class is LinkClass.UNKNOWN else str(link.link_class)


def _link_type(link: Link) -> str | None:
    return (
        f"{link.link_type} x{link.link_count}"
        if link.link_type and link.link_count
        else _text(link.link_type)
    )


def _atomics(link: Link) -> str | None:
    widths = {"32": link.atomics_32, "64": link.atomics_64}
    carried = ",".join(bits for bits, works in widths.items() if works)
    return carried or ("no" if False in widths.values() else None)


_MATRICES: dict[str, Callable[[Link], str | None]] = {
    "Class": _class,
    "Link type": _link_type,
    "Hops": lambda link: _text(link.hops),
    "Weight": lambda link: _text(link.weight),
    "Peer access": lambda link: _text(link.peer_access),
    "Cache coherency": lambda link: _text(link.coherent),
    "Atomics (bits)": _atomics,
    "DMA": lambda link: _text(link.dma),
    "Bidirectional": lambda link: _text(link.bidirectional),
    "PCIe route": lambda link: _text(link.pcie_path),
    # The driver's 0 stands for "no link of its own", and is not a rate.
    "Nominal GB/s, one way": lambda link: _text(link.nominal_gb_per_s or None),
}


def topology_matrices(capture: Capture) -> list[FactTable]:
    """A matrix for each fact that is known of any pair, with a row for each source GPU that has links."""
    links = peer_links(capture)
    gpus = tuple(sorted({gpu for pair in links for gpu in pair}, key=endpoint_order))
    matrices = []
    for title, describe in _MATRICES.items():
        cells = {pair: text for pair, link in links.items() if (text := describe(link))}
        if cells:
            rows = {
                src: [DIAGONAL if src == dst else cells.get((src, dst), NOT_KNOWN) for dst in gpus]
                for src in gpus
            }
            matrices.append(FactTable(title, gpus, rows))
    return matrices


def _host_link(device: Device, link: Link | None) -> str | None:
    if link and link.link_type not in (None, LinkType.PCIE):
        return _link_type(link)
    allowed = pcie_text(device.slot_max_generation, device.slot_max_width)
    own = pcie_text(
        device.pcie_max_generation or device.slot_max_generation,
        device.pcie_max_width or device.slot_max_width,
    )
    return f"pcie {allowed}" + f" (card {own})" * (own != allowed) if allowed else None


def device_table(capture: Capture) -> FactTable:
    """A row for each GPU, with its NUMA node and what identifies it. Wholly unknown columns are left out."""
    gpus = Machine(capture).devices.values()
    to_host = {link.src: link for link in capture.links if not is_gpu(link.dst)}
    hives = list(dict.fromkeys(gpu.hive_id for gpu in gpus if gpu.hive_id))
    all_included = all(gpu.status is DeviceStatus.INCLUDED for gpu in gpus)
    columns: dict[str, Callable[[Device], object]] = {
        "Bus address": lambda gpu: gpu.bus_address,
        "SMI index": lambda gpu: gpu.vendor_index,
        "NUMA node": lambda gpu: gpu.numa_node,
        # Hive ids are twenty digits long, and all that matters is who shares one.
        "Hive": lambda gpu: hives.index(gpu.hive_id) if gpu.hive_id and len(hives) > 1 else None,
        "Slot": lambda gpu: gpu.slot,
        "Partition": lambda gpu: (
            "/".join(filter(None, (gpu.partition_mode, gpu.memory_partition_mode))) or None
        ),
        "Host link": lambda gpu: _host_link(gpu, to_host.get(gpu.id)),
        "Model": lambda gpu: gpu.model,
        "Status": lambda gpu: None if all_included else gpu.status,
    }
    return _table("GPU", columns, list(gpus))


def _port_state(port: Port) -> str | None:
    if port.state == ACTIVE or not (port.state and port.physical_state):
        return port.state
    return f"{port.state} ({port.physical_state})"


def _port_link(port: Port) -> str | None:
    trained = pcie_text(port.pcie_generation, port.pcie_width)
    allowed = pcie_text(port.pcie_max_generation, port.pcie_max_width)
    return trained + f" (of {allowed})" * (allowed not in ("", trained)) if trained else None


def port_table(capture: Capture) -> FactTable:
    """A row for each port of a network card."""
    columns: dict[str, Callable[[Port], object]] = {
        "Bus address": lambda port: port.bus_address,
        "Type": lambda port: port.model,
        "Layer": lambda port: port.link_layer,
        "State": _port_state,
        "Gb/s": lambda port: None if port.state == "down" else port.gbit_per_s,
        "PCIe link": _port_link,
        "Nearest GPUs": lambda port: " ".join(port.nearest_gpus),
        "Route": lambda port: port.pcie_path,
    }
    return _table("Port", columns, in_port_order(capture.ports))


def _table(title: str, columns: Mapping[str, Callable[[_Row], object]], rows: Sequence[_Row]) -> FactTable:
    texts = {heading: {row.id: _text(read(row)) for row in rows} for heading, read in columns.items()}
    known = [heading for heading, cells in texts.items() if any(cells.values())]
    return FactTable(
        title, known, {row.id: [texts[heading][row.id] or NOT_KNOWN for heading in known] for row in rows}
    )


def numa_nodes(capture: Capture) -> dict[int | None, list[str]]:
    """The GPUs on each NUMA node, in order, and last under None those whose node is not known."""
    nodes: dict[int | None, list[str]] = {}
    for gpu in sorted(
        Machine(capture).devices.values(), key=lambda gpu: (gpu.numa_node is None, gpu.numa_node or 0)
    ):
        nodes.setdefault(gpu.numa_node, []).append(gpu.id)
    return nodes
