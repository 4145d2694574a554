"""What amdsmi's table of GPU metrics says about xGMI ports and throttling."""

from __future__ import annotations

from typing import Any

from linkprobe.schemas.state import Throttle

Metrics = dict[str, Any]

# A port has other values where it is disabled by design, as one is on every MI300X, or cannot be read.
_PORT_DOWN, _PORT_UP = 0, 1

# Counters of the time spent throttled, on MI300 and later. `get_violation_status` reads the same ones, but
# sleeps 100 ms between two readings.
_THROTTLE_COUNTERS = {
    "ppt_residency_acc": Throttle.POWER_CAP,
    "prochot_residency_acc": Throttle.HARDWARE_THERMAL,
    "socket_thm_residency_acc": Throttle.THERMAL,
    "vr_thm_residency_acc": Throttle.REGULATOR_THERMAL,
    "hbm_thm_residency_acc": Throttle.MEMORY_THERMAL,
}
_CLOCK = "accumulation_counter"


def ports_up_and_down(metrics: Metrics) -> tuple[int, int]:
    """`get_gpu_xgmi_link_status` copies the same list, but cuts it to the number of GPUs that it can see."""
    ports = metrics.get("xgmi_link_status") or []
    return ports.count(_PORT_UP), ports.count(_PORT_DOWN)


def link_gb_per_s(metrics: Metrics) -> float:
    """Of one link, or 0. The speed is a lane's, in gigabits, though amdsmi's manual says GB/s."""
    return float(metrics.get("xgmi_link_speed") or 0) * float(metrics.get("xgmi_link_width") or 0) / 8


def throttle_reasons(earlier: Metrics, now: Metrics) -> str | None:
    """The counters that rose between two readings; on older GPUs, one flag that gives no reason."""
    counters = [key for key in _THROTTLE_COUNTERS if now.get(key) is not None]
    if not counters:
        flag = now.get("throttle_status")
        return None if flag is None else "unspecified" if flag else ""
    # The driver and the library both cache the table, so two readings can be one.
    is_same_table = now.get(_CLOCK) is not None and now[_CLOCK] == earlier.get(_CLOCK)
    if is_same_table or any(earlier.get(key) is None for key in counters):
        return None
    return ",".join(_THROTTLE_COUNTERS[key] for key in counters if now[key] > earlier[key])
