"""One real GPU presented as several directly linked ones, so that the pair sweep runs on real hardware.

Only CuPy's raw calls are wrapped. Everything above them is the code that a real node runs.
"""

import os
import signal
import time
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from types import SimpleNamespace

from linkprobe.capture.topology.classify import classify
from linkprobe.capture.topology.detect import open_source
from linkprobe.capture.topology.interface import LogText
from linkprobe.schemas.tables import Link
from linkprobe.schemas.vocabulary import Collective, LinkType, Origin, gpu_id

BOUNCE_BYTES = 256 * 2**20
TRAP = 'extern "C" __global__ void trap() { __trap(); }'
FLIP = 'extern "C" __global__ void flip(unsigned char* byte) { *byte ^= 1; }'
FLIPPED_OFFSET = 12_345_678


def address(ordinal):
    return f"0000:{ordinal + 1:02x}:00.0"


@dataclass(frozen=True)
class OneCard:
    count: int = 3
    # Directions, as pairs of numbers, whose DMA copies go wrong.
    through_host: tuple = ()
    do_nothing: tuple = ()
    trap: tuple = ()
    # One copy of this direction gets one wrong bit, so many seconds in. None stands for the host.
    spoilt: tuple = ()
    spoilt_after_seconds: float = 0
    # GPUs, as numbers, whose rank is killed in a collective, never joins, or gets no result.
    killed: tuple = ()
    absent: tuple = ()
    idle: tuple = ()
    # Makes the sweep use its own pipelined staged control, as it does on HIP.
    stages_itself: bool = True

    origin = Origin.MEASURED

    def open_topology(self):
        return Source(self.count)

    def kernel_log(self, since_seconds):
        return LogText(refusal="one card stands for several")

    def open_runtime(self):
        import cupy

        from linkprobe.capture.runtime.cupy_supplier import CupySupplier
        from linkprobe.capture.runtime.gpu_runtime import GpuRuntime

        cuda = SimpleNamespace(runtime=wrapped_api(cupy, self), driver=cupy.cuda.driver)
        runtime = GpuRuntime(CupySupplier(SimpleNamespace(cuda=cuda, RawModule=cupy.RawModule)))
        info = replace(runtime.info(), stages_without_peer_access=self.stages_itself)
        runtime.info = lambda: info
        runtime.open_collectives = partial(open_collectives, runtime.open_collectives, self)
        return runtime


def open_collectives(open_real, card):
    """NCCL refuses two ranks on one GPU unless it takes them for two hosts. It then joins them by sockets."""
    os.environ["NCCL_HOSTID"] = str(os.getpid())
    library = open_real()
    real_join, real_run = library.join, library.run

    def join(group, bus_addresses, rank, device):
        if device in card.absent:
            time.sleep(3600)
        real_join(group, bus_addresses, rank, device)

    def run(collective, dst, src, stream, times):
        if stream.device in card.killed:
            os.kill(os.getpid(), signal.SIGKILL)
        if stream.device in card.idle and collective is Collective.ALL_REDUCE:
            dst = src  # it takes part, and leaves its own result unwritten
        real_run(collective, dst, src, stream, times)

    library.join, library.run = join, run
    return library


class Source:
    def __init__(self, count):
        self.real, self.count = open_source(), count

    def discover(self):
        topology = self.real.discover()
        gpus = [gpu_id(number) for number in range(self.count)]
        devices = tuple(
            replace(topology.devices[0], id=gpu, bus_address=address(number), vendor_index=number, uuid=None)
            for number, gpu in enumerate(gpus)
        )
        facts = {
            "link_type": LinkType.NVLINK,
            "link_count": 18,
            "nominal_gb_per_s": 450.0,
            "peer_access": True,
        }
        links = [Link(src=src, dst=dst, **facts) for src, dst in permutations(gpus, 2)]
        for link in topology.links:
            if link.src == "gpu0" and link.dst.startswith("host"):
                links += [replace(link, src=gpu) for gpu in gpus]
                links += [replace(link, src=link.dst, dst=gpu) for gpu in gpus]
        return replace(topology, devices=devices, links=classify(links, devices))

    def state(self, phase):
        return []

    def state_under_load(self, gpu):
        return []

    def close(self):
        self.real.close()


def wrapped_api(cupy, card):
    real = cupy.cuda.runtime
    api = SimpleNamespace(**vars(real))
    current, enabled, held = [0], set(), {}

    def set_device(ordinal):
        current[0] = ordinal
        real.setDevice(0)
        if not held:
            if card.stages_itself or card.through_host:
                held["bounce"] = real.hostAlloc(BOUNCE_BYTES, 3)
            held["trap"] = cupy.RawModule(code=TRAP).get_function("trap")
            held["flip"] = cupy.RawModule(code=FLIP).get_function("flip")
            held["due"] = time.monotonic() + card.spoilt_after_seconds

    def spoil(pair, dst, size, stream):
        # Only the soak's load makes copies of 128 MiB or more by then.
        if pair == card.spoilt and size >= 128 * 2**20 and time.monotonic() > held["due"]:
            held["due"] = float("inf")
            byte = cupy.uint64(dst + FLIPPED_OFFSET)
            held["flip"]((1,), (1,), (byte,), stream=SimpleNamespace(ptr=stream))

    def copy(dst, src, size, kind, stream):
        real.memcpyAsync(dst, src, size, kind, stream)
        spoil((current[0], None), dst, size, stream)

    def enable(peer):
        assert (current[0], peer) not in enabled, "peer access was enabled twice"
        enabled.add((current[0], peer))

    def peer_copy(dst, dst_device, src, src_device, size, stream):
        pair = (src_device, dst_device)
        if pair in card.trap:
            held["trap"]((1,), (1,), (), stream=SimpleNamespace(ptr=stream))
        elif pair in card.through_host or pair not in enabled:
            real.memcpyAsync(held["bounce"], src, size, real.memcpyDeviceToHost, stream)
            real.memcpyAsync(dst, held["bounce"], size, real.memcpyHostToDevice, stream)
        elif pair not in card.do_nothing:
            real.memcpyPeerAsync(dst, 0, src, 0, size, stream)
            spoil(pair, dst, size, stream)

    api.memcpyAsync = copy if card.spoilt else real.memcpyAsync
    api.getDeviceCount = lambda: card.count
    api.deviceGetPCIBusId = address
    api.getDeviceProperties = lambda ordinal: real.getDeviceProperties(0)
    api.deviceGetAttribute = lambda number, ordinal: real.deviceGetAttribute(number, 0)
    api.setDevice = set_device
    api.deviceCanAccessPeer = lambda ordinal, peer: 1
    api.deviceEnablePeerAccess = enable
    api.deviceDisablePeerAccess = lambda peer: enabled.remove((current[0], peer))
    api.memcpyPeerAsync = peer_copy
    return api
