"""AMD's real bindings over a stand-in for HIP. This tests what reaches C, and says nothing of a real GPU."""

import ctypes
import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from linkprobe.capture.runtime import dialects, gpu_runtime, loading, numa
from linkprobe.capture.runtime.interface import DeviceError
from linkprobe.schemas.errors import NothingToMeasure
from linkprobe.schemas.vocabulary import Vendor
from tests.support import python_environment

hip = pytest.importorskip("rocm.bindings.hip", reason="needs the rocm-bindings-hip package")

MEMORY, STREAM, EVENT, OTHER = 0x7A << 40, 0x7B << 40, 0x7C << 40, 0x7D << 40
LARGE = 5 * 2**30

# As CuPy is called: the arguments, then the function in C, what it gets after those, and the result.
CALLS = {
    "runtimeGetVersion": ((), "hipRuntimeGetVersion", (), 60342134),
    "getDeviceCount": ((), "hipGetDeviceCount", (), 3),
    "deviceGetPCIBusId": ((1,), "hipDeviceGetPCIBusId", (), "0000:bb:00.1"),
    "deviceGetAttribute": ((10017, 2), "hipDeviceGetAttribute", (), 11017),
    "getDeviceProperties": (
        (2,),
        "hipGetDevicePropertiesR0600",
        (),
        {"name": "Stand-in", "gcnArchName": "gfx1100", "totalGlobalMem": 192 * 2**30},
    ),
    "setDevice": ((2,), "hipSetDevice", (), None),
    "deviceSynchronize": ((), "hipDeviceSynchronize", (), None),
    "memGetInfo": ((), "hipMemGetInfo", (), (190 * 2**30, 192 * 2**30)),
    "malloc": ((LARGE,), "hipMalloc", (), MEMORY),
    "free": ((MEMORY,), "hipFree", (), None),
    "freeHost": ((MEMORY,), "hipHostFree", (), None),
    "memsetAsync": ((MEMORY, 7, LARGE, STREAM), "hipMemsetAsync", (), None),
    "memcpyAsync": ((MEMORY, OTHER, LARGE, 4, STREAM), "hipMemcpyAsync", (), None),
    "memcpyPeerAsync": ((MEMORY, 1, OTHER, 2, LARGE, STREAM), "hipMemcpyPeerAsync", (), None),
    "streamCreateWithFlags": ((1,), "hipStreamCreateWithFlags", (), STREAM),
    "streamDestroy": ((STREAM,), "hipStreamDestroy", (), None),
    "streamSynchronize": ((STREAM,), "hipStreamSynchronize", (), None),
    "streamWaitEvent": ((STREAM, EVENT), "hipStreamWaitEvent", (0,), None),
    "eventCreate": ((), "hipEventCreate", (), EVENT),
    "eventDestroy": ((EVENT,), "hipEventDestroy", (), None),
    "eventRecord": ((EVENT, STREAM), "hipEventRecord", (), None),
    "eventElapsedTime": ((EVENT, OTHER), "hipEventElapsedTime", (), 1.5),
    "deviceCanAccessPeer": ((1, 2), "hipDeviceCanAccessPeer", (), 1),
    "deviceEnablePeerAccess": ((2,), "hipDeviceEnablePeerAccess", (0,), None),
    "deviceDisablePeerAccess": ((2,), "hipDeviceDisablePeerAccess", (), None),
}


class StandIn:
    def __init__(self, rocm):
        self.rocm, self._library = rocm, ctypes.CDLL(str(rocm / "lib/libamdhip64.so"))

    def set(self, **numbers):
        for name, number in numbers.items():
            ctypes.c_int.in_dll(self._library, name).value = number

    def fail(self, function, status):
        (ctypes.c_char * 64).in_dll(self._library, "failing").value = function.encode()
        self.set(failure=status)

    def take_calls(self):
        text = (ctypes.c_char * 2**20).in_dll(self._library, "calls")
        calls, text.value = text.value.decode().splitlines(), b""
        return calls


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """The bindings keep the library that they first open, so a process has one."""
    if not shutil.which("gcc"):
        pytest.skip("needs gcc, to build the stand-in library")
    rocm = tmp_path_factory.mktemp("hip")
    (rocm / "lib").mkdir()
    source = Path(__file__).with_name("hip_stand_in.c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", rocm / "lib/libamdhip64.so", source], check=True)
    (rocm / "lib/libhiprtc.so").symlink_to("libamdhip64.so")
    return StandIn(rocm)


@pytest.fixture
def library(built, monkeypatch):
    monkeypatch.setattr("os.environ", {"ROCM_PATH": str(built.rocm)})
    monkeypatch.setitem(sys.modules, "cupy", None)
    built.fail("", 0)
    built.set(policy_refused=0, version=60342134)
    return built


@pytest.fixture
def supplier(library):
    supplier = loading._rocm_supplier()
    library.take_calls()
    return supplier


@pytest.fixture
def runtime(library):
    runtime = loading.load_runtime(Vendor.AMD)
    yield runtime
    library.fail("", 0)
    runtime.close()


@pytest.mark.parametrize("name", CALLS)
def test_a_call_reaches_c_with_its_arguments_in_order(library, supplier, name):
    arguments, function, added, expected = CALLS[name]
    result = getattr(supplier.api, name)(*arguments)
    assert (result, type(result)) == (expected, type(expected))
    assert library.take_calls() == [f"{function}({' '.join(map(str, arguments + added))})"]
    library.fail(function, 700)
    with pytest.raises(supplier.api.CUDARuntimeError, match=r"^hipErrorIllegalAddress: in words$"):
        getattr(supplier.api, name)(*arguments)


def test_an_event_that_is_not_ready_is_no_error(library, supplier):
    assert supplier.api.eventQuery(EVENT) == 0
    assert library.take_calls() == [f"hipEventQuery({EVENT})"]
    library.fail("hipEventQuery", 600)
    assert supplier.api.eventQuery(EVENT) == 600


def test_every_call_that_the_runtime_makes_is_supplied_and_tested(supplier):
    made = set(re.findall(r"api\.(\w+)", inspect.getsource(gpu_runtime) + inspect.getsource(dialects)))
    assert (
        made <= vars(supplier.api).keys() == {*CALLS, "hostAlloc", "eventQuery", "is_hip", "CUDARuntimeError"}
    )


def test_a_kernel_is_compiled_once_for_each_architecture(library, supplier):
    for architecture in ("gfx942:xnack-", "gfx942:xnack-", "gfx1100"):
        supplier.load("source", ["one"], architecture)
    compiled, loaded = (
        ["hiprtcCreateProgram(source 0)", "hiprtcCompileProgram(1 --offload-arch={})"],
        ["hipModuleLoadData(--offload-arch={})", "hipModuleGetFunction(--offload-arch={} one)"],
    )
    assert library.take_calls() == [
        *(call.format("gfx942:xnack-") for call in compiled + loaded + loaded),
        *(call.format("gfx1100") for call in compiled + loaded),
    ]


def test_a_launch_has_its_shape_its_stream_and_whole_words(library, supplier):
    kernels = supplier.load("source", ["one", "two"], "gfx942")
    library.take_calls()
    supplier.launch(kernels["two"], (70000, 2), 256, (MEMORY, 0, 2**64 - 1, 5), STREAM)
    launch = f"hipModuleLaunchKernel(two 70000,2,1 256,1,1 0 {STREAM}: {MEMORY} 0 {2**64 - 1} 5)"
    assert library.take_calls() == [launch]


def test_the_runtime_describes_and_opens_a_gpu(runtime):
    info = runtime.info()
    assert (info.version, info.bus_addresses[2], info.may_hide_gpus) == ("HIP 6.3", "0000:cb:00.2", False)
    # The stand-in answers each attribute with 1000 more than its number: 60 is the clock, 59 the width.
    opened = runtime.open_device(1)
    assert opened.free_bytes == 190 * 2**30
    assert opened.memory_limit_gb_per_s == pytest.approx(4 * 1060e3 * 1059 / 8 / 1e9)


def test_each_attribute_has_the_number_that_the_bindings_give_it(runtime):
    spellings = {
        "ECCEnabled": "EccEnabled",
        "kernelExecTimeoutEnabled": "KernelExecTimeout",
        "major": "ComputeCapabilityMajor",
        "minor": "ComputeCapabilityMinor",
        "regsPerBlock": "MaxRegistersPerBlock",
        "regsPerMultiprocessor": "MaxRegistersPerMultiprocessor",
        "sharedMemPerBlock": "MaxSharedMemoryPerBlock",
        "sharedMemPerMultiprocessor": "MaxSharedMemoryPerMultiprocessor",
        "totalConstMem": "TotalConstantMemory",
        **{f"maxThreadsDim{axis}": f"MaxBlockDim{axis}" for axis in "XYZ"},
        **{f"maxGridSize{axis}": f"MaxGridDim{axis}" for axis in "XYZ"},
    }
    numbers = {
        name.removeprefix("hipDeviceAttribute").lower(): int(number)
        for name, number in hip.hipDeviceAttribute_t.__members__.items()
    }
    found = runtime.attributes(2)
    assert {"integrated", "memoryClockRate", "memoryBusWidth"} <= found.keys()
    for name in found.keys() - {"name", "gcnArchName", "totalGlobalMem"}:
        assert found[name] == str(1000 + numbers[spellings.get(name, name).lower()]), name


@pytest.mark.parametrize(
    ("function", "status", "name"),
    [
        ("hipMalloc", 2, "hipErrorOutOfMemory"),
        ("hipHostMalloc", 2, "hipErrorOutOfMemory"),
        ("hipModuleLoadData", 209, "hipErrorNoBinaryForGpu"),
        ("hipModuleLaunchKernel", 719, "hipErrorLaunchFailure"),
    ],
)
def test_a_refusal_is_a_device_error_that_starts_with_its_name(library, runtime, function, status, name):
    library.fail(function, status)
    with pytest.raises(DeviceError, match=f"^{name}: in words"):
        runtime.open_device(0)


@pytest.mark.parametrize(
    ("refused", "node", "device", "flags"),
    [(False, 1, 1, "0x20000003"), (True, 1, 1, "0x3"), (True, 0, 0, "0x3"), (True, 2, 0, "0x3")],
)
def test_memory_is_pinned_from_an_open_gpu_of_its_node_even_in_docker(
    library, runtime, monkeypatch, tmp_path, refused, node, device, flags
):
    """Each GPU has its own node. GPU 2 is not open, as when a job holds it, and GPU 1 is a partition."""
    for gpu, address in enumerate(["0000:ab:00.0", "0000:bb:00.0", "0000:cb:00.0"]):
        (tmp_path / address).mkdir()
        (tmp_path / address / "numa_node").write_text(f"{gpu}\n")
    monkeypatch.setattr(numa, "_PCI_FOLDER", tmp_path)
    monkeypatch.setattr(numa, "_MAPPINGS", tmp_path / "absent")
    monkeypatch.setattr(numa, "_syscall", lambda *arguments: not refused)
    library.set(policy_refused=refused)
    for gpu in (0, 1):
        runtime.open_device(gpu)
    library.take_calls()
    buffer, landed = runtime.allocate_host(node, 4096)
    calls = [call for call in library.take_calls() if "BusId" not in call]
    assert calls == [f"hipSetDevice({device})", f"hipHostMalloc(4096 {flags})"]
    assert ctypes.string_at(buffer.address, 4096) == b"\1" * 4096
    # An unknown node is what makes the capture say that the place is assumed.
    assert (landed is None) == refused
    runtime.free(buffer)


def test_a_hip_before_rocm_6_is_not_a_fault_of_the_node(library):
    library.set(version=50731921)
    with pytest.raises(NothingToMeasure, match="older than ROCm 6"):
        loading.load_runtime(Vendor.AMD)


@pytest.mark.parametrize("name", ["libamdhip64.so", "libhiprtc.so"])
def test_a_library_that_will_not_load_is_named(built, tmp_path, name):
    shutil.copytree(built.rocm / "lib", tmp_path / "lib")
    (tmp_path / "lib" / name).write_text("")
    script = "from linkprobe.capture.runtime import loading as l; l.load_runtime(l.Vendor.AMD)"
    environment = python_environment(ROCM_PATH=str(tmp_path))
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    line = done.stderr.splitlines()[-1]
    assert f"NothingToMeasure: HIP will not load ({tmp_path}/lib/{name}: file too short). Install" in line
