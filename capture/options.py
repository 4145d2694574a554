"""What the user asked a capture to do."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.text import did_you_mean
from linkprobe.schemas.units import format_size, parse_size
from linkprobe.schemas.vocabulary import Suite

DEFAULT_TIMEOUT_SECONDS = 600.0
MAX_ROUNDS = 1000
MAX_SIZES = 64
MAX_SOAK_DAYS = 7
_LEAST_PATIENCE_SECONDS = 1.5
_ALL = "all"

# Several values, or one text with commas between them.
Items = str | Iterable[int | str]


@dataclass(frozen=True, kw_only=True)
class CaptureOptions:
    """None leaves the choice to the plan. What is given is kept, under --quick and --budget too."""

    suites: tuple[Suite, ...] | None = None
    # For `--suite all`: a suite that this machine cannot run is left out, and is no error.
    where_possible: bool = False
    # GPU numbers, bus addresses or UUIDs.
    devices: tuple[str, ...] | None = None
    sizes: tuple[int, ...] | None = None
    rounds: int | None = None
    quick: bool = False
    budget_seconds: float | None = None
    timeout_seconds: float | None = None
    # After the other copies, keep every link loaded for this long.
    soak_seconds: float | None = None
    heat: bool = False
    include_busy: bool = False
    # Only read what the node knows: no context is made, and nothing is copied.
    passive: bool = False
    since_seconds: float = 24 * 3600.0
    labels: Mapping[str, str] = field(default_factory=dict)
    redact: bool = False
    seed: int = 0
    # The least that a call is given before it counts as hung: far beyond a stall of a loaded host.
    patience_seconds: float = 5.0

    def __post_init__(self) -> None:
        if self.rounds is not None and not 1 <= self.rounds <= MAX_ROUNDS:
            raise LinkprobeError(f"--rounds is {self.rounds}. Give 1 to {MAX_ROUNDS}.")
        if self.sizes is not None and len(self.sizes) > MAX_SIZES:
            raise LinkprobeError(f"--sizes has {len(self.sizes)} sizes. Give at most {MAX_SIZES}.")
        if self.passive and (self.suites or self.sizes or self.rounds):
            raise LinkprobeError("--passive copies nothing. Leave out --suite, --sizes and --rounds.")
        times = {"budget": self.budget_seconds, "timeout": self.timeout_seconds, "since": self.since_seconds}
        for name, seconds in (times | {"soak": self.soak_seconds}).items():
            if seconds is not None and not 0 < seconds < float("inf"):
                raise LinkprobeError(f"The {name} is {seconds} seconds. Give a finite time above zero.")
        self._check_soak()
        if "" in self.labels:
            raise LinkprobeError("A label has no key. Give each one a name, such as rack.")
        if self.sizes and min(self.sizes) < 1:
            raise LinkprobeError(f"{min(self.sizes)} is not a size. Give a number of bytes above zero.")
        if not 0 <= self.seed < 2**63:
            raise LinkprobeError(f"--seed is {self.seed}. Give a whole number from 0 to 2^63 - 1.")

    def _check_soak(self) -> None:
        if self.soak_seconds is None:
            if self.heat:
                raise LinkprobeError("--heat runs beside a soak. Add --soak, such as --soak 10m.")
        elif self.soak_seconds > MAX_SOAK_DAYS * 86400:
            raise LinkprobeError(f"--soak is too long. Give at most {MAX_SOAK_DAYS}d.")
        elif self.passive or self.budget_seconds:
            other = "--passive" if self.passive else "--budget"
            raise LinkprobeError(f"--soak copies for all the time that it is given. Leave out {other}.")
        elif self.limit_seconds <= self.soak_seconds:
            raise LinkprobeError("--timeout would end the soak early. Leave it out, or give a longer one.")
        elif self.suites and not {Suite.PEER, Suite.HOST} & set(self.suites):
            raise LinkprobeError("--soak loads the links that --suite names. Add peer or host to it.")

    @property
    def limit_seconds(self) -> float:
        """When the capture is cut short."""
        return self.timeout_seconds or DEFAULT_TIMEOUT_SECONDS + (self.soak_seconds or 0)

    @property
    def copy_patience_seconds(self) -> float:
        """Less under a short budget, which must have room to see a copy hang twice."""
        tenth = max((self.budget_seconds or float("inf")) / 10, _LEAST_PATIENCE_SECONDS)
        return min(self.patience_seconds, tenth)

    def settings(
        self, suites: Iterable[Suite], sizes: Iterable[int], rounds: int, gpus: Iterable[str]
    ) -> dict[str, str]:
        """For `run.settings`, with what the plan chose."""
        settings = {
            "suites": ",".join(suites),
            "sizes": ",".join(format_size(size).replace(" ", "") for size in sizes),
            "rounds": str(rounds),
            "devices": ",".join(gpus) if self.devices else "",
            "quick": "true" if self.quick else "",
            "budget": f"{self.budget_seconds:g}s" if self.budget_seconds else "",
            "soak": f"{self.soak_seconds:g}s" if self.soak_seconds else "",
            "heat": "true" if self.heat else "",
            "include_busy": "true" if self.include_busy else "",
        }
        return {name: value for name, value in settings.items() if value}


def _split(items: Items) -> list[int | str]:
    found: list[int | str] = []
    for item in [items] if isinstance(items, str) else items:
        found += [item] if type(item) is int else filter(None, map(str.strip, str(item).split(",")))
    if not found:
        raise LinkprobeError("the list is empty. Give at least one value, or leave the option out.")
    return found


def parse_names(items: Items) -> tuple[str, ...]:
    return tuple(map(str, _split(items)))


def parse_sizes(items: Items) -> tuple[int, ...]:
    return tuple(parse_size(size) if isinstance(size, str) else size for size in _split(items))


def parse_suites(items: Items) -> dict[str, Any]:
    """The fields of `CaptureOptions` that --suite sets."""
    known = [*(suite.value for suite in Suite), _ALL]
    asked = [name.lower() for name in parse_names(items)]
    for name in asked:
        if name not in known:
            hint = did_you_mean(name, known, likeness=0.6)  # "soak" is not a mistyped "load"
            raise LinkprobeError(f"There is no suite {name!r}.{hint} The suites are {', '.join(known)}.")
    return {
        "suites": tuple(suite for suite in Suite if suite in asked or _ALL in asked),
        "where_possible": _ALL in asked and Suite.COLLECTIVE not in asked,
    }
