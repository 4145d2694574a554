"""The words that captures and reports use. Their spellings are a promise; the sets may grow."""

from enum import Enum


class Word(str, Enum):
    """An enumeration whose members print, compare and hash as their spelling."""

    __str__ = str.__str__
    __hash__ = str.__hash__

    def __format__(self, spec: str) -> str:
        return str.__format__(self, spec)


class Origin(Word):
    MEASURED = "measured"
    SIMULATED = "simulated"
    IMPORTED = "imported"


class Vendor(Word):
    NVIDIA = "nvidia"
    AMD = "amd"


# On the PCI bus.
VENDOR_IDS = {Vendor.NVIDIA: 0x10DE, Vendor.AMD: 0x1002}
VENDOR_OF_ID: dict[int | None, Vendor] = {number: vendor for vendor, number in VENDOR_IDS.items()}


class Suite(Word):
    PEER = "peer"
    HOST = "host"
    MEMORY = "memory"
    LOAD = "load"
    COLLECTIVE = "collective"


COPY_SUITES = (Suite.PEER, Suite.HOST, Suite.MEMORY, Suite.LOAD)


class Collective(Word):
    ALL_REDUCE = "all-reduce"
    ALL_GATHER = "all-gather"
    REDUCE_SCATTER = "reduce-scatter"
    ALL_TO_ALL = "all-to-all"

    def bus_factor(self, ranks: int) -> float:
        """What nccl-tests multiplies size over time by, to give the bus bandwidth."""
        return (2 if self is Collective.ALL_REDUCE else 1) * (ranks - 1) / ranks


class DeviceStatus(Word):
    """Whether a GPU took part in the capture, and if not, why."""

    INCLUDED = "included"
    NOT_SELECTED = "not-selected"  # left out by --devices
    BUSY = "busy"  # a job holds it
    HIDDEN = "hidden"  # the driver has it and the runtime does not: *_VISIBLE_DEVICES, a cgroup
    SPARE_PARTITION = "spare-partition"  # another partition of the same card stands for it
    NO_DRIVER = "no-driver"  # on the PCI bus, but the driver lacks it or cannot open it
    FAILED = "failed"  # the runtime could not set it up, twice


class LinkClass(Word):
    DIRECT_LINK = "direct-link"
    MULTI_HOP = "multi-hop"
    PCIE_SWITCH = "pcie-switch"
    PCIE_HOST = "pcie-host"
    CROSS_SOCKET = "cross-socket"
    HOST_LOCAL = "host-local"
    HOST_REMOTE = "host-remote"
    ON_DEVICE = "on-device"
    UNKNOWN = "unknown"


PCIE_CLASSES = frozenset({LinkClass.PCIE_SWITCH, LinkClass.PCIE_HOST, LinkClass.CROSS_SOCKET})
HOST_CLASSES = frozenset({LinkClass.HOST_LOCAL, LinkClass.HOST_REMOTE})


class LinkType(Word):
    NVLINK = "nvlink"
    XGMI = "xgmi"
    PCIE = "pcie"
    C2C = "c2c"
    INTERNAL = "internal"


class PciePath(Word):
    """The PCIe route between two GPUs, in the words of `nvidia-smi topo -m`."""

    BOARD = "BOARD"
    PIX = "PIX"
    PXB = "PXB"
    PHB = "PHB"
    NODE = "NODE"
    SYS = "SYS"


class Operation(Word):
    COPY = "copy"
    READ = "read"
    WRITE = "write"
    LATENCY = "latency"


class Engine(Word):
    DMA = "dma"
    KERNEL = "kernel"
    CPU = "cpu"


class Initiator(Word):
    SRC = "src"
    DST = "dst"


class Route(Word):
    NATIVE = "native"
    STAGED = "staged"


class Load(Word):
    ALONE = "alone"
    BIDIRECTIONAL = "bidirectional"
    ALL_HOST = "all-host"
    ALL_TO_ALL = "all-to-all"
    SOAK = "soak"  # every link both ways, with each copy verified as it lands


class Outcome(Word):
    """What became of one verified transfer."""

    OK = "ok"
    MISMATCH = "mismatch"  # some bytes differ
    UNTOUCHED = "untouched"  # the destination still holds its poison: nothing arrived
    FAILED = "failed"  # a call failed, or the measuring process died
    HUNG = "hung"


class Phase(Word):
    BEFORE = "before"
    LOAD = "load"  # read while the GPU was copying
    AFTER = "after"


class Fact(Word):
    """The name of a row of machine state. The comment gives where its value is: number or text."""

    # Of a GPU, or of a PCIe bridge above one.
    PCIE_GENERATION = "pcie_generation"  # number, as trained now; may drop at idle
    PCIE_WIDTH = "pcie_width"  # number, as trained now
    PCIE_MAX_GENERATION = "pcie_max_generation"  # number; bridges only, a GPU's is in `devices`
    PCIE_MAX_WIDTH = "pcie_max_width"  # number; likewise
    PCIE_REPLAYS = "pcie_replays"  # number, a counter
    PCIE_ERRORS = "pcie_errors"  # number, a counter
    ACS = "acs"  # text: "redirect", "off" or "needs root"

    # Of a GPU.
    LINKS_UP = "links_up"  # number of NVLink or xGMI links that are up
    LINKS_DOWN = "links_down"  # number that the driver lists as present and down
    LINK_ERRORS = "link_errors"  # number, a counter over all those links
    LINK_CRC_ERRORS = "link_crc_errors"  # number, a counter: the damaged packets among those errors
    LINK_REPLAYS = "link_replays"  # number, a counter: the packets that were sent again
    LINK_RECOVERIES = "link_recoveries"  # number, a counter: the times that a link had to train again
    FABRIC_STATE = "fabric_state"  # text: "complete", or what is amiss
    FABRIC_HEALTH = "fabric_health"  # text, comma-separated: what the driver finds amiss; empty for nothing
    CLOCK_MHZ = "clock_mhz"  # number
    MAX_CLOCK_MHZ = "max_clock_mhz"  # number
    MEMORY_CLOCK_MHZ = "memory_clock_mhz"  # number
    POWER_LIMIT_WATTS = "power_limit_watts"  # number
    POWER_WATTS = "power_watts"  # number
    TEMPERATURE_CELSIUS = "temperature_celsius"  # number; on AMD, of the chip's hottest spot
    THROTTLE_REASONS = "throttle_reasons"  # text, comma-separated; empty for none, and idling is none
    ECC_CORRECTED = "ecc_corrected"  # number, a counter
    ECC_UNCORRECTED = "ecc_uncorrected"  # number, a counter
    ROWS_REMAPPED = "rows_remapped"  # number of memory rows that were replaced after errors
    PAGES_RETIRED = "pages_retired"  # likewise, on NVIDIA's GPUs before Ampere, which have no spare rows
    REMAPPING = "remapping"  # text: "none", "pending" if a reset must finish one, or "failed"
    RECOVERY_ACTION = "recovery_action"  # text: "none", or what the driver asks for, such as "reset"
    BAR_BYTES = "bar_bytes"  # number
    IOMMU = "iommu"  # text: "off", "passthrough" or "translating"
    JOB = "job"  # a row for each process that computes on it: number its id, text its name
    DESKTOP = "desktop"  # likewise for a process that only draws; it is not a job

    # The link counters above are also given for one link of a GPU, with the subject "gpu3/link5".

    # Of a network port, with its id as the subject.
    PORT_ERRORS = "port_errors"  # a row for each counter: text its name in sysfs, number its value

    # Of the machine.
    KERNEL_LOG = "kernel_log"  # text: its source, or "not read: " and why; number: seconds back
    RDMA_PORTS = "rdma_ports"  # number of them; or else text: why they could not be read
    VIRTUALISATION = "virtualisation"  # text: "none", or the hypervisor
    CONFIDENTIAL = "confidential"  # text: "on" if confidential computing encrypts copies, or else "off"
    ENVIRONMENT = "environment"  # text: NAME=VALUE, a row for each variable that changes copies
    WRONG_COPY = "wrong_copy"  # text: another tool found wrong bytes, and did not say between which ends

    # Of a NUMA node that a host buffer was asked for.
    LANDED_NODE = "landed_node"  # number, the node that the pages are on; null if the system will not say

    # Of a pair, with the subject "gpu0-gpu1".
    PEER_ENABLE_SECONDS = "peer_enable_seconds"  # number, to enable access for one visit
    NCCL_TRANSPORT = "nccl_transport"  # text, in NCCL's words: "P2P/CUMEM", "SHM/direct", "NET/Socket"

    # Of the machine's NCCL or RCCL.
    NCCL_VERSION = "nccl_version"  # text, such as "2.28.9"
    NCCL_VARIABLE = "nccl_variable"  # text: NAME=VALUE, a row for each
    NCCL_START_SECONDS = "nccl_start_seconds"  # number, until every rank had joined
    NCCL_SHARP = "nccl_sharp"  # text: "on" if it set up channels for NVLink SHARP (NVLS), or else "off"
    NCCL_WARNING = "nccl_warning"  # text, a row for each


ERROR_COUNTERS = (
    Fact.PCIE_REPLAYS,
    Fact.PCIE_ERRORS,
    Fact.LINK_ERRORS,
    Fact.LINK_RECOVERIES,
    Fact.ECC_CORRECTED,
    Fact.ECC_UNCORRECTED,
)

# linkprobe's is one node's test, so it sets these where the user has not. NCCL then opens no port beyond
# loopback, and uses no network card. The second lot go together: with another NCCL_NET, it would not start.
NCCL_ON_LOOPBACK = {"NCCL_SOCKET_IFNAME": "=lo", "NCCL_RAS_ENABLE": "0", "NCCL_MNNVL_ENABLE": "0"}
NCCL_WITHOUT_CARDS = {"NCCL_NET": "Socket", "NCCL_NET_PLUGIN": "none", "NCCL_IB_DISABLE": "1"}

NOT_READ = "not read: "
MACHINE = "machine"  # the subject of state that belongs to no one part


def gpu_id(number: int) -> str:
    return f"gpu{number}"


def host_id(node: int) -> str:
    return f"host{node}"


def pair_id(src: str, dst: str) -> str:
    return f"{src}-{dst}"


def link_id(gpu: str, link: int) -> str:
    return f"{gpu}/link{link}"


def is_gpu(endpoint: str) -> bool:
    return endpoint.startswith("gpu")


def endpoint_number(endpoint: str) -> int:
    return int(endpoint[3:] if is_gpu(endpoint) else endpoint[4:])


def endpoint_order(endpoint: str) -> tuple[bool, int]:
    """A sort key that puts gpu2 before gpu10, and GPUs before hosts."""
    return not is_gpu(endpoint), endpoint_number(endpoint)
