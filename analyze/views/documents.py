"""The types of the `--json` documents. Their keys, in this order, are a promise.

`schema.json` is generated from them, descriptions included: run `make schema` after a change. The plain
records imported from the `result` modules are published as they are, so the promise covers their fields too.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Annotated, Literal, TypeVar

from msgspec import Meta, Struct, inspect

from linkprobe.analyze.compare.result import HostResult, Matching, Side, SideBySide, Skipped, Uncompared
from linkprobe.analyze.model.alert import Severity, Verdict
from linkprobe.analyze.model.coverage import Area, Status, Yardstick
from linkprobe.analyze.model.method import Kind
from linkprobe.analyze.node.result import Placement, Requirement, Unchecked
from linkprobe.analyze.node.soak import SoakSummary
from linkprobe.analyze.policy.file import PolicyName
from linkprobe.analyze.stats.shortfall import Change
from linkprobe.analyze.stats.steps import Shape
from linkprobe.schemas import vocabulary as words
from linkprobe.schemas.version import JSON_SCHEMA_VERSION


def about(text: str) -> Meta:
    return Meta(description=text)


_T = TypeVar("_T")
# Such a field has no key: the keys of its value are written in its place.
Spliced = Annotated[_T, Meta(extra_json_schema={"spliced": True})]

Version = Annotated[int, Meta(title="version", extra_json_schema={"const": JSON_SCHEMA_VERSION})]
Gpu = Annotated[str, Meta(title="gpu", pattern="^gpu[0-9]+$")]
Endpoint = Annotated[
    str, Meta(title="endpoint", pattern="^(gpu|host)[0-9]+$"), about("A GPU or a NUMA node.")
]
Pair = Annotated[
    Sequence[Endpoint], Meta(title="pair", min_length=2, max_length=2), about("Source, then destination.")
]
Positive = Annotated[Annotated[float, Meta(gt=0)] | None, Meta(title="positive")]
Time = Annotated[datetime, Meta(tz=True)]
Origin = Annotated[words.Origin, about("Whether the figures were measured, simulated or imported.")]
Complete = Annotated[bool, about("False if the capture stopped before its plan was done.")]
Host = Annotated[str | None, about("The host's name.")]
Summary = Annotated[str, about("The verdict and its main cause on one line.")]


class Document(Struct, rename={"link_class": "class"}):
    pass


class Alert(Document):
    """A finding: one fault, with everything that it explains."""

    rule: str
    severity: Severity
    summary: Annotated[str, about("One line that names the part.")]
    gpus: Annotated[Sequence[Gpu], about("Only the GPUs that are blamed.")]
    pairs: Annotated[Sequence[Pair], about("The directions in which it shows.")]
    message: Annotated[str, about("The evidence.")]
    causes: Annotated[Sequence[str], about("The likeliest first.")]
    next: Annotated[str | None, about("The first command to run.")]
    workaround: Annotated[str | None, about("Variables that keep a job from harm until it is mended.")]


class Coverage(Document):
    """How much of one area was held against a yardstick."""

    area: Area
    status: Status
    judged: Annotated[int, about("Directions of links; for device memory and machine state, GPUs.")]
    of: Annotated[int, about("How many there are, whether or not they were asked for.")]
    against: Sequence[Yardstick]
    reason: Annotated[str | None, about("Why not all were judged.")]


class Run(Document):
    """When, where and with what the capture was made."""

    host: Host
    started_at: Time | None
    duration_seconds: float | None
    stop_reason: str | None
    labels: Mapping[str, str]
    linkprobe_version: str
    driver_version: str | None
    runtime_version: str | None
    kernel_version: str | None
    notes: Sequence[str]
    chassis_serial: str | None


class Device(Document):
    """A GPU of the machine, measured or not."""

    id: Gpu
    model: str | None
    bus_address: str | None
    vendor_index: Annotated[int | None, about("Its number in nvidia-smi or amd-smi.")]
    uuid: str | None
    serial: str | None
    numa_node: int | None
    slot: str | None
    hive_id: str | None
    partition_mode: str | None
    card: Annotated[str | None, about("For a partition, the bus address of the physical GPU.")]
    status: words.DeviceStatus


class SkippedGpu(Document):
    """A GPU that did not take part."""

    gpu: Gpu
    reason: str


class Event(Document):
    """Something that the kernel logged about a GPU, a network card or the path to one, with its repeats."""

    kind: str
    code: str
    what: str
    fault: Annotated[bool, about("Whether it fails a node, if it was logged since the last restart.")]
    gpus: Sequence[Gpu]
    bus_address: Annotated[str | None, about("The device that the line names.")]
    link: int | None
    count: int
    boots_ago: int
    time: Annotated[Time | None, about("When it first happened, if the log says in full.")]
    stamp: Annotated[str | None, about("Otherwise, that moment as the log gives it.")]
    text: Annotated[str | None, about("The first such line.")]


class _Ends(Document):
    src: Annotated[Endpoint, about("Where the data comes from: gpuN, or hostN for a NUMA node.")]
    dst: Annotated[Endpoint, about("Where the data goes. The same as src for a test of one memory.")]


class Link(_Ends):
    """One direction between two endpoints, as the machine describes it."""

    link_class: words.LinkClass
    link_type: words.LinkType | None
    link_count: int | None
    pcie_path: words.PciePath | None
    pcie_generation: int | None
    pcie_width: int | None
    peer_access: bool | None
    nominal_gb_per_s: Positive
    hops: int | None
    weight: int | None
    coherent: bool | None
    atomics_32: bool | None
    atomics_64: bool | None
    dma: bool | None
    bidirectional: bool | None


class _Transfer(Document):
    operation: Annotated[words.Operation, about("What was timed: a copy, a read, a write or a latency.")]
    engine: Annotated[words.Engine, about("A latency is a small copy by dma, and a pointer chase by kernel.")]
    initiator: Annotated[words.Initiator | None, about("src pushes, dst pulls.")]
    route: Annotated[words.Route, about("native, or staged if sent through host memory on purpose.")]
    load: Annotated[words.Load, about("Which other copies ran at the same time.")]


_Threads = Annotated[int | None, about("The number of threads of the cpu engine.")]


class Method(_Transfer):
    """How the bytes were moved."""

    threads: _Threads


class Test(_Transfer):
    """A method at one size."""

    bytes: Annotated[Annotated[int, Meta(ge=1)] | None, about("Payload of one copy.")]
    threads: _Threads


class Cell(_Ends):
    """A test between two endpoints. Data flows from src to dst."""

    test: Spliced[Test]


class Measurement(Document):
    """One figure with its 95% interval."""

    cell: Spliced[Cell]
    link_class: Annotated[words.LinkClass, about("The link's class, such as direct-link.")]
    peer_access: Annotated[bool | None, about("Whether the pair has peer access.")]
    gb_per_s: Annotated[Positive, about("Payload counted once, in one direction. A latency has none.")]
    low: Annotated[Positive, about("The low end of the rate's 95% interval, which needs three rounds.")]
    high: Annotated[Positive, about("The high end of the rate's 95% interval.")]
    seconds: Annotated[Positive, about("The time for one copy or hop.")]
    seconds_low: Annotated[Positive, about("The low end of the time's 95% interval.")]
    seconds_high: Annotated[Positive, about("The high end of the time's 95% interval.")]
    traffic_gb_per_s: Annotated[Positive, about("Read plus write, for a copy within one GPU.")]
    siblings_gb_per_s: Annotated[Positive, about("The typical rate of its siblings.")]
    nominal_gb_per_s: Annotated[Positive, about("The link's nominal rate or the memory's limit, as payload.")]
    share_of_nominal: Annotated[Positive, about("The rate divided by the nominal rate.")]
    band_low: Annotated[Positive, about("The lowest share that healthy links are published to reach.")]
    band_high: Annotated[Positive, about("The highest share that healthy links are published to reach.")]
    rounds: Annotated[int, Meta(ge=1), about("Rounds measured; for an import, how often it was printed.")]
    gated: Annotated[bool | None, about("Whether every iteration was timed behind the gate.")]
    joint: Annotated[bool, about("Half of a figure that a tool printed for both directions.")]
    tool: Annotated[str | None, about("For an import, the tool that printed the figure.")]


class Total(Document):
    """The sum over a test in which every GPU copies at once."""

    kind: Kind
    test: Spliced[Test]
    flows: int
    gb_per_s: Positive


class ClassSummary(Document):
    """Like links in one test."""

    link_class: words.LinkClass
    label: str
    test: Spliced[Test]
    pairs: Sequence[Pair]
    median_gb_per_s: Positive
    min_gb_per_s: Positive
    max_gb_per_s: Positive


class Asymmetry(Document):
    """The rate from src to dst divided by the rate back."""

    cell: Spliced[Cell]
    ratio: Positive
    low: Positive
    high: Positive
    margin: float


class Fit(_Ends):
    """seconds = alpha_seconds + bytes / (gb_per_s * 1e9)"""

    method: Spliced[Method]
    alpha_seconds: float | None
    gb_per_s: Positive
    sizes: int


class CollectiveFigure(Document):
    """One collective at one size. Its rates are bus bandwidths, as nccl-tests defines them."""

    collective: Annotated[words.Collective, about("For a collective, which it is.")]
    gpus: Annotated[Sequence[Gpu], about("The GPUs that ran the collective.")]
    bytes: Annotated[int, about("The larger of one rank's two buffers.")]
    bus_gb_per_s: Annotated[Positive, about("A collective's bus bandwidth.")]
    low: Positive
    high: Positive
    seconds: Annotated[Positive, about("The time for one call.")]
    seconds_low: Positive
    seconds_high: Positive
    expected_gb_per_s: Annotated[Positive, about("The bus bandwidth to expect at that size; not measured.")]
    against: Annotated[Yardstick | None, about("platform if that is published; nominal if from the links.")]
    rounds: int
    tool: str | None


class Transport(_Ends):
    """How the library joined two ranks."""

    transport: Annotated[str, about("In its own words, such as P2P/CUMEM, SHM or NET/Socket.")]


class Library(Document):
    """NCCL or RCCL, as it ran."""

    version: str | None
    variables: Annotated[Sequence[str], about("As NAME=VALUE.")]
    start_seconds: Annotated[float | None, about("Until every rank had joined.")]
    sharp: Annotated[bool | None, about("Whether it set up NVLink SHARP.")]
    transports: Sequence[Transport]
    warnings: Sequence[str]


class Analysis(Document):
    """linkprobe analyze --json, and linkprobe check --json."""

    schema: Version
    verdict: Verdict
    summary: Annotated[
        str, about("The verdict and its main cause on one line: a reason for draining the node.")
    ]
    origin: Origin
    complete: Complete
    remarks: Annotated[Sequence[str], about("Why the verdict is inconclusive, or what a pass covers.")]
    alerts: Annotated[Sequence[Alert], about("The worst first.")]
    checked: Annotated[Sequence[str], about("The rules that ran.")]
    unchecked: Sequence[Unchecked]
    run: Run
    devices: Sequence[Device]
    skipped: Sequence[SkippedGpu]
    links: Sequence[Link]
    measurements: Sequence[Measurement]
    totals: Sequence[Total]
    classes: Sequence[ClassSummary]
    asymmetry: Sequence[Asymmetry]
    fits: Sequence[Fit]
    coverage: Sequence[Coverage]
    events: Sequence[Event]
    collectives: Sequence[CollectiveFigure]
    nccl: Library | None
    placement: Placement | None
    soak: SoakSummary | None
    policy: PolicyName | None
    requirements: Annotated[Sequence[Requirement], about("All that the policy requires, met or not.")]


class Nearest(Document):
    """A GPU's peers over one type of link, the nearest first."""

    gpu: Gpu
    link_type: words.LinkType
    gpus: Sequence[Gpu]


class Port(Document):
    """A port of an RDMA network card."""

    id: Annotated[str, about("The device's name and the port's number, as mlx5_0/1.")]
    model: str | None
    guid: str | None
    link_layer: str | None
    state: str | None
    physical_state: str | None
    gbit_per_s: Annotated[float | None, about("In gigabits; meaningless unless the port is up.")]
    bus_address: str | None
    numa_node: int | None
    pcie_generation: int | None
    pcie_width: int | None
    pcie_max_generation: int | None
    pcie_max_width: int | None
    pcie_bridges: Sequence[str]
    nearest_gpus: Sequence[Gpu]
    pcie_path: Annotated[words.PciePath | None, about("The route to those GPUs.")]


class Topology(Document):
    """linkprobe topo --json."""

    schema: Version
    origin: Origin
    run: Run
    devices: Sequence[Device]
    links: Sequence[Link]
    nearest: Sequence[Nearest]
    ports: Sequence[Port]


class Benchmark(Document):
    name: str
    bytes: int
    threads: int | None
    gb_per_s: Positive
    low: Positive
    high: Positive
    share_of_limit: Positive


class Info(Document):
    """linkprobe info --json."""

    schema: Version
    origin: Origin
    driver_version: str | None
    runtime_version: str | None
    device: Device
    attributes: Annotated[
        Mapping[str, int | str | None],
        about("Those that --detail selects, by the runtime's names and in its units."),
    ]
    benchmarks: Annotated[Sequence[Benchmark], about("Empty without --mem-bench.")]


class HostsAlert(Alert):
    """An alert, with the hosts that it is about."""

    hosts: Sequence[str]


class Difference(Document):
    """One way in which the machines differ."""

    what: str
    where: str | None
    before: str | None
    after: str | None


class Measure(Document):
    """One test on one class of links."""

    kind: Kind
    link_class: words.LinkClass
    label: str | None
    test: Spliced[Test]
    tool: str | None
    unit: Annotated[Literal["gb_per_s", "seconds"], about("Of the figures beside it.")]


class Ratio(Document):
    """The speed after over the speed before: below 1 is slower, for a latency too."""

    before: Positive
    after: Positive
    ratio: Positive
    low: Positive
    high: Positive
    margin: float
    change: Change


class CellRatio(_Ends):
    """One link by itself."""

    ratio: Spliced[Ratio]


class Row(Document):
    """A measure, pooled over its links or nodes."""

    measure: Spliced[Measure]
    count: int
    ratio: Spliced[Ratio]
    cells: Sequence[CellRatio]


class Comparison(Document):
    """linkprobe compare --json."""

    schema: Version
    verdict: Verdict
    summary: Summary
    origin: Annotated[words.Origin, about("measured only if every capture is.")]
    remarks: Sequence[str]
    alerts: Sequence[HostsAlert]
    before: Side
    after: Side
    matching: Annotated[Matching, about("What was compared with what.")]
    differences: Sequence[Difference]
    rows: Sequence[Row]
    uncompared: Sequence[Uncompared]
    hosts: Sequence[HostResult]
    skipped: Sequence[Skipped]
    coverage: Annotated[Sequence[Coverage], about("The links that were compared with the other side's.")]
    side_by_side: SideBySide | None


class FleetAlert(HostsAlert):
    """An alert, with the capture that shows it."""

    capture: str | None


class Distribution(Document):
    """One measure over the group's nodes."""

    measure: Spliced[Measure]
    nodes: int
    median: Positive
    lowest: Positive
    highest: Positive
    limit: Annotated[Positive, about("A node is an outlier when its whole interval is slower than this.")]
    outliers: Annotated[Sequence[str], about("Their captures.")]


class Contrast(Document):
    """The nodes with one value of --by against those with the commonest."""

    value: str
    nodes: int
    baseline: str
    baseline_nodes: int
    rows: Sequence[Row]


class Group(Document):
    """Like nodes."""

    name: str
    origin: Origin
    nodes: int
    distributions: Sequence[Distribution]
    contrasts: Sequence[Contrast]


class Node(Document):
    """One host's latest capture."""

    host: Host
    capture: Annotated[str, about("The capture's path.")]
    verdict: Verdict
    summary: Annotated[str | None, about("Its worst finding in a line, or why it is inconclusive.")]
    rules: Annotated[Sequence[str], about("The rules of all its findings.")]
    share: Annotated[Positive, about("Its speed over its group's, in its worst large-copy test.")]
    group: Annotated[str, about("The name of its group of like nodes.")]
    origin: Origin
    complete: Complete
    started_at: Annotated[Time | None, about("When the capture began.")]
    model: Annotated[str | None, about("The model of its GPUs.")]
    gpus: Annotated[int, about("How many GPUs it has.")]
    driver: Annotated[str | None, about("The GPU driver's version.")]
    runtime: Annotated[str | None, about("The CUDA or HIP runtime's version.")]
    kernel: Annotated[str | None, about("The Linux kernel's version.")]
    firmware: Annotated[str | None, about("The version of its GPUs' firmware.")]
    labels: Mapping[str, str]
    nccl: Annotated[str | None, about("The version of NCCL or RCCL, if collectives were run.")]


class Fleet(Document):
    """linkprobe fleet --json."""

    schema: Version
    verdict: Verdict
    summary: Summary
    origin: Annotated[words.Origin | None, about("measured only if every capture is; null if none was read.")]
    remarks: Sequence[str]
    alerts: Sequence[FleetAlert]
    by: str | None
    missing: Annotated[Sequence[str], about("Expected hosts that no capture has.")]
    skipped: Sequence[Skipped]
    groups: Sequence[Group]
    nodes: Annotated[Sequence[Node], about("The worst first.")]
    coverage: Annotated[Sequence[Coverage], about("The links that were compared with like nodes'.")]


class HistoryAlert(HostsAlert):
    """An alert, with its dates."""

    since: Annotated[Time, about("When the first slow capture began.")]
    recovered_at: Annotated[Time | None, about("Likewise the first that was no longer slow.")]


class Trace(Document):
    """The median of some links in one test, in each of the host's captures."""

    measure: Spliced[Measure]
    pairs: Annotated[Sequence[Pair], about("Empty for the whole class.")]
    gb_per_s: Sequence[Positive]


class Step(Document):
    """A change in speed, for better or worse."""

    measure: Spliced[Measure]
    pairs: Annotated[Sequence[Pair], about("Empty for the whole class.")]
    shape: Annotated[Shape, about("stray is a single capture.")]
    since: Time
    until: Annotated[Time | None, about("For a drift, when it reached its new level.")]
    ratio: Spliced[Ratio]
    recovered_at: Time | None
    differences: Annotated[Sequence[Difference], about("What else changed then.")]


class HostHistory(Document):
    host: str
    machine: str
    origin: Origin
    times: Annotated[Sequence[Time], about("When each capture began, the oldest first.")]
    traces: Sequence[Trace]
    steps: Sequence[Step]


class History(Document):
    """linkprobe history --json."""

    schema: Version
    verdict: Verdict
    summary: Summary
    origin: Annotated[words.Origin | None, about("measured only if every capture is; null if none was read.")]
    remarks: Sequence[str]
    alerts: Sequence[HistoryAlert]
    hosts: Annotated[Sequence[HostHistory], about("The worst first.")]
    skipped: Sequence[Skipped]
    coverage: Annotated[Sequence[Coverage], about("The links that enough captures have.")]


@cache
def fields_of(kind: type[Document]) -> list[tuple[str, str, dict[str, str]]]:
    """Each field's name, its key, and what `Meta` says of it."""
    struct = inspect.type_info(kind)
    assert isinstance(struct, inspect.StructType)
    return [(f.name, f.encode_name, getattr(f.type, "extra_json_schema", None) or {}) for f in struct.fields]


def meanings(*kinds: type[Document]) -> dict[str, str]:
    """The description of each key that has one, for the tables whose columns are those keys."""
    fields = (field for kind in kinds for field in fields_of(kind))
    return {key: meta["description"] for _, key, meta in fields if "description" in meta}
