"""The same raw calls from AMD's own bindings, which need only HIP and hiprtc, of ROCm 6 or later."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

from linkprobe.schemas.errors import NothingToMeasure

_FIRST_VERSION = 6 * 10**7
_BUS_ADDRESS_BYTES = 32


class HipError(RuntimeError):
    """A status other than success."""


class HipSupplier:
    def __init__(self, hip: ModuleType, hiprtc: ModuleType) -> None:
        """Raises RuntimeError where a library will not load. The bindings open each at its first call."""
        if hip.hipRuntimeGetVersion()[1] < _FIRST_VERSION:
            raise RuntimeError("this HIP is older than ROCm 6")
        hiprtc.hiprtcVersion()
        self._hip, self._hiprtc = hip, hiprtc
        self._binaries: dict[tuple[str, str], bytearray] = {}
        call = self._call
        self.api = SimpleNamespace(
            is_hip=True,
            CUDARuntimeError=HipError,
            runtimeGetVersion=call(hip.hipRuntimeGetVersion),
            getDeviceCount=call(hip.hipGetDeviceCount),
            deviceGetPCIBusId=call(lambda device: hip.hipDeviceGetPCIBusId(_BUS_ADDRESS_BYTES, device), str),
            getDeviceProperties=call(hip.hipGetDeviceProperties, _lacking_a_number),
            deviceGetAttribute=call(
                lambda number, device: hip.hipDeviceGetAttribute(hip.hipDeviceAttribute_t(number), device)
            ),
            setDevice=call(hip.hipSetDevice),
            deviceSynchronize=call(hip.hipDeviceSynchronize),
            memGetInfo=call(hip.hipMemGetInfo, lambda free, total: (free, total)),
            malloc=call(hip.hipMalloc),
            free=call(hip.hipFree),
            hostAlloc=call(hip.hipHostMalloc),
            freeHost=call(hip.hipHostFree),
            memsetAsync=call(hip.hipMemsetAsync),
            memcpyAsync=call(
                lambda dst, src, size, kind, stream: hip.hipMemcpyAsync(
                    dst, src, size, hip.hipMemcpyKind(kind), stream
                )
            ),
            memcpyPeerAsync=call(hip.hipMemcpyPeerAsync),
            streamCreateWithFlags=call(hip.hipStreamCreateWithFlags),
            streamDestroy=call(hip.hipStreamDestroy),
            streamSynchronize=call(hip.hipStreamSynchronize),
            streamWaitEvent=call(lambda stream, event: hip.hipStreamWaitEvent(stream, event, 0)),
            eventCreate=call(hip.hipEventCreate),
            eventDestroy=call(hip.hipEventDestroy),
            eventRecord=call(hip.hipEventRecord),
            eventQuery=lambda event: int(hip.hipEventQuery(event)[0]),
            eventElapsedTime=call(hip.hipEventElapsedTime, float),
            deviceCanAccessPeer=call(hip.hipDeviceCanAccessPeer),
            deviceEnablePeerAccess=call(lambda peer: hip.hipDeviceEnablePeerAccess(peer, 0)),
            deviceDisablePeerAccess=call(hip.hipDeviceDisablePeerAccess),
        )

    def load(self, source: str, names: Sequence[str], architecture: str) -> dict[str, Any]:
        # Like GPUs share one compilation. It is kept, since HIP may read it only at the first launch.
        key = source, architecture
        binary = self._binaries.get(key) or self._binaries.setdefault(key, self.compile(*key))
        module = self._call(self._hip.hipModuleLoadData)(binary)
        return {name: self._call(self._hip.hipModuleGetFunction)(module, name.encode()) for name in names}

    def launch(
        self, kernel: Any, grid: tuple[int, int], threads: int, words: Sequence[int], stream: int
    ) -> None:
        launch, arguments = self._call(self._hip.hipModuleLaunchKernel), tuple(map(ctypes.c_uint64, words))
        launch(kernel, *grid, 1, threads, 1, 1, 0, stream, None, arguments)

    def compile(self, source: str, architecture: str) -> bytearray:
        """Needs no GPU."""
        hiprtc = self._hiprtc
        status, program = hiprtc.hiprtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
        status = (
            status or hiprtc.hiprtcCompileProgram(program, 1, [f"--offload-arch={architecture}".encode()])[0]
        )
        if status:
            log = bytearray(hiprtc.hiprtcGetProgramLogSize(program)[1] + 1)
            hiprtc.hiprtcGetProgramLog(program, log)
            lines = log.rstrip(b"\0").decode(errors="replace").splitlines()
            cause = next((line for line in lines if "error" in line.lower()), status.name)
            raise NothingToMeasure(
                f"hiprtc cannot compile the kernels for {architecture} ({cause}). "
                "Install a ROCm that supports this GPU."
            )
        binary = bytearray(hiprtc.hiprtcGetCodeSize(program)[1])
        hiprtc.hiprtcGetCode(program, binary)
        return binary

    def nccl(self) -> Any:
        raise NothingToMeasure(
            "Collectives reach RCCL by way of CuPy, which did not load. Install the CuPy for this ROCm."
        )

    def _call(self, function: Callable[..., Any], convert: Callable[..., Any] = int) -> Callable[..., Any]:
        """The bindings return a status and then the results, with addresses and handles as objects."""

        def call(*arguments: object) -> Any:
            status, *results = function(*arguments)
            if status:
                raise HipError(f"{status.name}: {self._hip.hipGetErrorString(status)[1]}")
            return convert(*results) if results else None

        return call


def _lacking_a_number(properties: Any) -> dict[str, Any]:
    """The dialect asks for the rest by their numbers, which do not change between releases."""
    return {name: getattr(properties, name) for name in ("name", "gcnArchName", "totalGlobalMem")}
