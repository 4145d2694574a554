"""What a capture needs besides its options, from a command or from Python: a machine, a seed, a folder."""

from __future__ import annotations

import random
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from linkprobe.paths import filled, local
from linkprobe.schemas.errors import LinkprobeError

Value = TypeVar("Value")

Given = TypeVar("Given")

if TYPE_CHECKING:
    from linkprobe.capture.runtime.interface import Backend


def choose_seed(simulate: str | None) -> int:
    """Fresh patterns on hardware, so that bytes left by an earlier run cannot pass for this one's."""
    return random.SystemRandom().randrange(2**31) if simulate is None else 0


def choose_backend(simulate: str | None, faults: Sequence[str] | None = None, seed: int = 0) -> Backend:
    if simulate is not None:
        from linkprobe.capture.simulator.backend import Simulation

        return Simulation(local(simulate), tuple(faults or ()), seed=seed)
    if faults:
        raise LinkprobeError("--fault plants a fault in a simulated machine. Add --simulate MACHINE.")
    from linkprobe.capture.hardware import Hardware

    return Hardware()


def read_option(name: str, given: Given | None, parse: Callable[[Given], Value]) -> Value | None:
    try:
        return None if given is None else parse(given)
    except LinkprobeError as error:
        raise LinkprobeError(f"{name}: {error}") from None


def output_folder(template: str) -> Path:
    if template in ("", "-"):
        raise LinkprobeError(f"A capture is a folder, so -o cannot be {template!r}. Give -o a new folder.")
    for name in re.findall(r"\{(\w*)\}", template):
        if name not in ("host", "time"):
            raise LinkprobeError(f"-o has {{{name}}}, which is not known. Use {{host}} or {{time}}.")
    return Path(filled(local(template)))
