"""`nvidia-smi topo -m` and `nvidia-smi topo -p2p`."""

from __future__ import annotations

import re
from collections.abc import Iterator

from linkprobe.capture.importers.document import Document, landmarks
from linkprobe.capture.importers.matrix import Layout, Matrix
from linkprobe.capture.importers.tool_run import ToolRun
from linkprobe.schemas.state import PeerRefusal
from linkprobe.schemas.vocabulary import LinkType, PciePath, Vendor

TOOL = "nvidia-smi"
COMMANDS = ("nvidia-smi topo -m", "nvidia-smi topo -p2p")
SIGNS = ("topo -p2p", "GPU0 GPU1", "GPU0 X", "CPU Affinity", "GPU0 NIC0", "GPU0 mlx")

_LANDMARKS = landmarks(
    r"topo +-p2p +(?P<capabilities>[rwnap]{1,5})\b",
    r"GPU0(?=[ ,;](?:GPU1\b|CPU Aff|NIC0|mlx\d)|$)(?P<header>.*)",
)

# SOC is the old name of SYS.
_PATHS = {path.value: path for path in PciePath} | {"SOC": PciePath.SYS, "PSB": PciePath.BOARD}
_PEER_STATUS = {
    "OK": None,
    "CNS": PeerRefusal.CHIPSET,
    "GNS": PeerRefusal.GPU,
    "TNS": PeerRefusal.TOPOLOGY,
    "NS": PeerRefusal.OTHER,
    "DR": PeerRefusal.SETTING,
    "U": None,
}
_CELL = "|".join(["X", r"NV\d{1,3}", *_PATHS, *_PEER_STATUS])
_LAYOUT = Layout(
    label=r"GPU\d{1,3}",
    cell=_CELL,
    extra_column="|".join(
        [
            "(?:CPU|NUMA) Affinity|GPU NUMA ID",
            r"(?!GPU\d|NV\d)[A-Za-z][A-Za-z_]*\d\w*",  # a network card, such as NIC0 or mlx5_0
            "GPU NUMA|CPU|NUMA|Affinity|GPU|ID",  # a name that a wrapped header has parted
        ]
    ),
    extra_cell=rf"{_CELL}|N/A|[\d,-]+",
)
_FIRST_ROW = re.compile(r"GPU0[ ,;]+X\b|GPU0?$")
_MOST_WRAPPED_LINES = 4


def read(document: Document) -> Iterator[ToolRun]:
    # What the pasted command asked for: a matrix follows for each letter.
    capabilities: list[str] = []
    for match in _LANDMARKS.finditer(document.text):
        if match["capabilities"]:
            capabilities = list(match["capabilities"])
        elif _is_header(document, match):
            run = ToolRun(document, TOOL, Vendor.NVIDIA, numbers_in_bus_order=True)
            capability = capabilities.pop(0) if capabilities else None
            matrix = run.matrix_at(match, _LAYOUT)
            if matrix and _is_in_line(run, matrix):
                _add_matrix(run, matrix, capability)
            yield run


def _is_header(document: Document, match: re.Match[str]) -> bool:
    """rocm-smi, diagrams and prose also put GPU0 before GPU1. Only this tool then begins with an X."""
    if " Affinity" in match[0]:
        return True
    cursor = document.lines_after(match)
    for _ in range(_MOST_WRAPPED_LINES):
        if cursor.line is None or cursor.line.text.startswith("GPU0"):
            break
        cursor.advance()
    return cursor.line is not None and bool(_FIRST_ROW.match(cursor.line.text))


def _is_in_line(run: ToolRun, matrix: Matrix) -> bool:
    """A row that lost a cell can borrow a network card's. Then X leaves the diagonal, or a path its twin."""
    cells = {(row.label, column): text for row, column, text in matrix.cells()}
    for row, column, text in matrix.cells():
        one_way = text not in _PEER_STATUS and text != cells[column, row.label]
        if one_way or (text == "X") != (row.label == column):
            problem = f"{TOOL}'s matrix is not symmetric at {row.label} and {column}, as if a cell were lost"
            run.report(row.line, f"{problem}, and is left out")
            return False
    return True


def _add_matrix(run: ToolRun, matrix: Matrix, capability: str | None) -> None:
    cpus = {row.label.lower(): row.extras.get("CPU Affinity", "") for row in matrix.rows}
    nodes = {row.label: re.match(r"\d{1,3}\b", row.extras.get("NUMA Affinity", "")) for row in matrix.rows}
    for label, node in nodes.items():
        run.describe(label.lower(), vendor_index=int(label[3:]), numa_node=int(node[0]) if node else None)
    for src, dst, text, _ in run.pairs(matrix, str.lower):
        if text in _PEER_STATUS:
            _add_peer_status(run, src, dst, text, capability)
            continue
        if text in _PATHS:
            run.link(src, dst, link_type=LinkType.PCIE, pcie_path=_PATHS[text])
        elif text != "X":
            run.link(src, dst, link_type=LinkType.NVLINK, link_count=int(text[2:]))
        # Old drivers print no NUMA node, but GPUs on one node have the same CPUs.
        if not any(nodes.values()) and all(cpus[gpu][:1].isdigit() for gpu in (src, dst)):
            run.link(src, dst, same_numa=cpus[src] == cpus[dst])


def _add_peer_status(run: ToolRun, src: str, dst: str, text: str, capability: str | None) -> None:
    """Peers can lack NVLink or atomics and still copy, so only a refusal of reads or writes counts."""
    if text == "OK":
        run.link(src, dst, peer_access=True)
    elif text != "U" and capability in (None, "r", "w"):
        run.link(src, dst, peer_access=False, peer_status=_PEER_STATUS[text])
        if capability is None:
            run.notes.append(
                f"`{TOOL} topo -p2p` does not print what it tested. Reads or writes (r or w) are assumed."
            )
