"""Phrases and number formats, for alerts and views alike.

The results are plain ASCII around whatever text the capture holds, which each view must escape for itself.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime

from linkprobe.analyze.model.hardware import TECHNOLOGIES
from linkprobe.analyze.model.method import LINK_KINDS, Kind, Measure, Test, to_test
from linkprobe.analyze.model.parts import Pair, gpus_in, in_order
from linkprobe.analyze.stats.estimate import Estimate
from linkprobe.analyze.stats.shortfall import Ratio
from linkprobe.schemas.capture import Capture
from linkprobe.schemas.tables import Cell, Device, Link
from linkprobe.schemas.text import counted, printable
from linkprobe.schemas.units import format_size
from linkprobe.schemas.vocabulary import (
    Engine,
    Fact,
    Initiator,
    LinkClass,
    LinkType,
    Load,
    Operation,
    Origin,
    Route,
    is_gpu,
)

UNKNOWN = "-"

# Healthy figures of one kind lie closer than this ratio, and a fault worth a look lies further.
_ALIKE = 1.2

KIND_NAMES = {
    Kind.PEER: "GPU to GPU",
    Kind.HOST_TO_GPU: "host to GPU",
    Kind.GPU_TO_HOST: "GPU to host",
    Kind.DEVICE_MEMORY: "device memory",
    Kind.HOST_MEMORY: "host memory",
    Kind.COLLECTIVE: "collectives",
}
COUNTER_NAMES = {
    Fact.LINK_ERRORS: "link errors",
    Fact.LINK_CRC_ERRORS: "link CRC errors",
    Fact.LINK_REPLAYS: "link replays",
    Fact.LINK_RECOVERIES: "link recoveries",
    Fact.PCIE_REPLAYS: "PCIe replays",
    Fact.PCIE_ERRORS: "PCIe errors",
}
ENGINE_NAMES = {Engine.DMA: "DMA", Engine.KERNEL: "kernel", Engine.CPU: "CPU"}
LOAD_NAMES = {
    Load.ALONE: "alone",
    Load.BIDIRECTIONAL: "both ways at once",
    Load.ALL_HOST: "all GPUs at once",
    Load.ALL_TO_ALL: "all to all",
    Load.SOAK: "in the soak's load",
}

_LONGEST_QUOTE = 200


_NUMA_NAMES = {LinkClass.HOST_LOCAL: "near node", LinkClass.HOST_REMOTE: "far node"}


def format_rate(gb_per_s: float | None) -> str:
    """GB/s without the unit, to three figures: 1594, 397, 55.3, 1.48."""
    if gb_per_s is None:
        return UNKNOWN
    if 0 < gb_per_s < 0.01:
        return f"{gb_per_s:.2g}"
    return f"{gb_per_s:.{0 if gb_per_s >= 99.95 else 1 if gb_per_s >= 9.995 else 2}f}"


def format_seconds(seconds: float | None) -> str:
    """A time with its unit, to three figures: 612 ns, 2.31 us, 40.0 s."""
    if seconds is None:
        return UNKNOWN
    for scale, unit in ((1e9, "ns"), (1e6, "us"), (1e3, "ms")):
        if abs(seconds) * scale < 999.5:
            return f"{format_rate(seconds * scale)} {unit}"
    return f"{format_rate(seconds)} s"


def day(time: datetime) -> str:
    return f"{time:%Y-%m-%d}"


def time_of_day(time: datetime, today: datetime | None) -> str:
    """With the date, unless it is that of `today`."""
    return f"{time:%H:%M} UTC" if today and today.date() == time.date() else f"{time:%Y-%m-%d %H:%M} UTC"


def format_share(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.0%}"


def format_band(band: tuple[float, float] | None) -> str:
    return UNKNOWN if band is None else format_range(band, format_share)


def are_alike(values: Sequence[float]) -> bool:
    """Whether one of the figures can stand for all of them."""
    return max(values) <= _ALIKE * min(values)


def format_range(values: Sequence[float], spell: Callable[[float], str]) -> str:
    """From the least to the greatest, with a unit that both share given once: "81-92%", "2.10-14.3 us"."""
    low, high = spell(min(values)), spell(max(values))
    unit = high.lstrip("0123456789.")
    if low == high:
        return high
    return f"{low.removesuffix(unit)}-{high}" if low.lstrip("0123456789.") == unit else f"{low} to {high}"


def method_name(subject: Test | Cell) -> str:
    """How the bytes were moved: "DMA push", "kernel read", "staged control", "pointer chase"."""
    test = to_test(subject) if isinstance(subject, Cell) else subject
    engine = ENGINE_NAMES[test.engine]
    staged = test.route is Route.STAGED
    if test.operation is Operation.LATENCY:
        name = "pointer chase" if test.engine is Engine.KERNEL else "small-copy latency"
        name = f"staged {name}" if staged else name
    elif test.kind is Kind.COLLECTIVE:
        name = "bus bandwidth"
    elif staged:
        name = "staged control"
    elif test.kind is Kind.PEER and test.initiator is not None:
        name = f"{engine} {'push' if test.initiator is Initiator.SRC else 'pull'}"
    elif test.kind in LINK_KINDS:
        name = engine
    else:
        name = f"{engine} {test.operation}"
    if test.threads is not None:
        name += f", {counted(test.threads, 'thread')}"
    return name if test.load is Load.ALONE else f"{name}, {LOAD_NAMES[test.load]}"


def sized_method_name(test: Test | Cell) -> str:
    """Such as "DMA push, 256 MiB". A size that is not known is left out, and so is a latency's."""
    sized = test.bytes is not None and test.operation is not Operation.LATENCY
    return f"{method_name(test)}, {format_size(test.bytes)}" if sized else method_name(test)


def gpus_text(devices: Iterable[Device], origin: Origin) -> str:
    models = Counter(device.model for device in devices)
    parts = [f"{count} x {model}" if model else counted(count, "GPU") for model, count in models.items()]
    return " + ".join(parts) or ("GPUs not listed" if origin == Origin.IMPORTED else "no GPU")


def machine_line(capture: Capture) -> str:
    """The machine in a line: "node17: 8 x NVIDIA H100 80GB HBM3, driver 550.54.15"."""
    line = gpus_text(capture.devices, capture.run.origin)
    if capture.run.driver_version:
        line += f", driver {capture.run.driver_version}"
    return f"{capture.run.host}: {line}" if capture.run.host else line


def rate_text(rate: float) -> str:
    return f"{format_rate(rate)} GB/s"


def rate_span(rates: Sequence[float]) -> str:
    low, high = format_rate(min(rates)), format_rate(max(rates))
    return f"{low} GB/s" if low == high else f"{low} to {high} GB/s"


def interval_clause(estimate: Estimate) -> str:
    low, high = estimate.low, estimate.high
    return f"; 95% interval {format_rate(low)} to {format_rate(high)}" if low and high else ""


def pcie_text(generation: int | None, width: int | None) -> str:
    """Such as "Gen4 x16", as far as it is known."""
    return " ".join([f"Gen{generation}"] * bool(generation) + [f"x{width}"] * bool(width))


def direction(pair: Pair) -> str:
    return f"{pair[0]}'s memory" if pair[0] == pair[1] else f"{pair[0]} -> {pair[1]}"


def listed(names: Sequence[str], most: int = 4) -> str:
    """Such as "a, b and c", or "a, b, c and 5 more"."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def first_test(names: Sequence[str]) -> str:
    return names[0] + (f", and {counted(len(names) - 1, 'other test')}" if len(names) > 1 else "")


def quoted(text: str) -> str:
    """A capture's own text, made fit for the middle of a sentence."""
    text = printable(" ".join(text.split())).rstrip(".")
    return text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 3] + "..."


def link_label(link: Link) -> str:
    """Tells the siblings of one class apart: "NVLink x18", "PIX", "host to GPU"."""
    if link.src == link.dst:
        return "device memory"
    lanes = f" x{link.pcie_width}" if link.pcie_width and link.pcie_width != 16 else ""
    if not (is_gpu(link.src) and is_gpu(link.dst)):
        host = "far host" if link.link_class is LinkClass.HOST_REMOTE else "host"
        return (f"GPU to {host}" if is_gpu(link.src) else f"{host} to GPU") + lanes
    if link.link_class is LinkClass.DIRECT_LINK:
        technology = TECHNOLOGIES.get(link.link_type or LinkType.PCIE, "direct link")
        return technology + (f" x{link.link_count}" if link.link_count else "")
    names = {LinkClass.MULTI_HOP: "xGMI, multi-hop", LinkClass.ON_DEVICE: "one card"}
    if link.link_class in names:
        return names[link.link_class]
    path = link.pcie_path or ("GPU to GPU" if link.link_class is LinkClass.UNKNOWN else "PCIe")
    return f"{path}{lanes}" + (", no P2P" if link.peer_access is False else "")


def links_name(measure: Measure) -> str:
    """Such as "GPU to GPU, direct-link (NVLink x18)" or "GPU to host, near node"."""
    if measure.test.kind is Kind.COLLECTIVE:
        return measure.label
    name = KIND_NAMES[measure.test.kind]
    if measure.test.kind is Kind.PEER and measure.link_class is not LinkClass.UNKNOWN:
        name += f", {measure.link_class}"
    elif measure.link_class in _NUMA_NAMES:
        name += f", {_NUMA_NAMES[measure.link_class]}"
    return f"{name} ({measure.label})" if measure.label else name


def measure_name(measure: Measure) -> str:
    return f"{links_name(measure)}, {sized_method_name(measure.test)}"


def format_figure(measure: Measure, value: float) -> str:
    """A figure of that measure with its unit: "45.1 GB/s", "2.31 us"."""
    return format_seconds(value) if measure.is_latency else rate_text(value)


def ratio_text(ratio: Ratio) -> str:
    """Such as "0.86 (0.84 to 0.88)"."""
    if ratio.low is None or ratio.high is None:
        return f"{ratio.ratio:.2f} (no interval)"
    return f"{ratio.ratio:.2f} ({ratio.low:.2f} to {ratio.high:.2f})"


def slower_by(ratio: float) -> str:
    return f"{1 - ratio:.0%} slower"


def group_name(gpus: Sequence[str]) -> str:
    return listed(gpus) if len(gpus) <= 2 else f"{len(gpus)} GPUs"


def name_gpus(gpus: Sequence[str], total: int) -> str:
    return f"all {total} GPUs" if len(gpus) == total > 2 else listed(gpus)


def name_pairs(pairs: Collection[tuple[str, str]]) -> str:
    """Such as "gpu0 -> gpu1", "gpu0 <-> gpu1", "14 pairs of gpu3" or "56 pairs"."""
    src, dst = next(iter(pairs))
    if len(pairs) == 1:
        return direction((src, dst))
    if set(pairs) == {(src, dst), (dst, src)}:
        return " <-> ".join(in_order((src, dst)))
    common = [gpu for gpu in gpus_in(pairs) if all(gpu in pair for pair in pairs)]
    return counted(len(pairs), "pair") + (f" of {common[0]}" if len(common) == 1 else "")
