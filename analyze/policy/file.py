"""A site's policy: margins, rules that are silenced or regraded, and what its machines should be."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Annotated, Literal

from msgspec import Meta

from linkprobe.analyze.model.alert import SEVERITY_RANK, AnyAlert, Severity
from linkprobe.analyze.model.platforms import BOARDS, PLATFORMS
from linkprobe.analyze.model.rule_names import NODE_RULES, RULE_NAMES
from linkprobe.schemas.input_files import Table, Text
from linkprobe.schemas.vocabulary import Collective, LinkClass

POLICY_FORMAT = 1

# Far above any real count or rate.
LARGEST_VALUE = 10**6

_FORMAT_LINE = (
    f"the line `format = {POLICY_FORMAT}`, without quotes, above any [table]. "
    "Upgrade linkprobe if the policy was written for a newer one"
)

_Format = Annotated[int, Meta(ge=1, le=POLICY_FORMAT, title=_FORMAT_LINE)]
_Share = Annotated[float, Meta(gt=0, lt=1, title="a share between 0 and 1, such as 0.15 for 15%")]
_Count = Annotated[int, Meta(ge=0, le=LARGEST_VALUE)]
_Rate = Annotated[float, Meta(gt=0, lt=LARGEST_VALUE, title="GB/s above zero, without quotes or unit")]
_Model = Annotated[Text, Meta(title='the model\'s name or a part of it, such as "H100"')]
_Reason = Annotated[Text, Meta(title='the reason for silencing the rule, such as "x8 slots by design"')]
_Amount = Annotated[float, Meta(gt=0, lt=LARGEST_VALUE, title="a number above zero, without quotes or unit")]
_Versions = Annotated[
    Text | Annotated[tuple[Text, ...], Meta(min_length=1)],
    Meta(title='a version in quotes, such as "580.65", or a list of those that are allowed'),
]
_IommuMode = Literal["off", "passthrough", "translating"]
_Iommu = Annotated[
    _IommuMode | Annotated[tuple[_IommuMode, ...], Meta(min_length=1)],
    Meta(title='"off", "passthrough" or "translating", or a list of those that are allowed'),
]
_Acs = Annotated[Literal["off", "redirect"], Meta(title='"off" or "redirect"')]

PlatformName = Enum("PlatformName", {one.name: one.name for one in PLATFORMS})  # type: ignore[misc]
_Shipped = Enum("_Shipped", {name: name for name in BOARDS})  # type: ignore[misc]
_RuleName = Enum("_RuleName", {name: name for name in RULE_NAMES})  # type: ignore[misc]
_NodeRuleName = Enum("_NodeRuleName", {name: name for name in NODE_RULES})  # type: ignore[misc]


class Margins(Table, frozen=True):
    """How far a rate must fall short to count, as a share of what it is set against."""

    # One NVLink of 18 is 5.6%.
    gpu_pooled: Annotated[_Share, Meta(description="One GPU's direct links against the other GPUs'")] = 0.03
    direct_pair: Annotated[
        _Share, Meta(description="One direct pair's large copies, against its siblings or its platform")
    ] = 0.10
    pcie: Annotated[_Share, Meta(description="One host link, PCIe pair, device memory or small copy")] = 0.15
    cross_socket: Annotated[_Share, Meta(description="One copy that crosses sockets")] = 0.30
    gross: Annotated[
        _Share, Meta(description="Multi-hop, staged, loaded and imported rates, and unlike GPU models")
    ] = 0.42
    compare_pooled: Annotated[_Share, Meta(description="Between captures: a class's large copies")] = 0.05
    compare_cell: Annotated[_Share, Meta(description="Between captures: one link")] = 0.15
    compare_imported: Annotated[_Share, Meta(description="Between captures: one imported link")] = 0.25
    collective: Annotated[_Share, Meta(description="A large collective, against its expected level")] = 0.20


class ExpectedLinks(Table, frozen=True):
    """What the links of one class should be. None declares nothing."""

    # Directions: two GPUs that are joined count twice, as do a GPU and a NUMA node.
    pairs: _Count | None = None
    # The fewest NVLink or xGMI links that may serve a pair.
    link_count: _Count | None = None
    peer_access: bool | None = None
    # A floor for large copies, made one at a time by the DMA engine.
    min_gb_per_s: _Rate | None = None


class ExpectedCollective(Table, frozen=True):
    # A floor for the bus bandwidth on all the GPUs, at the largest sizes that were run.
    min_gb_per_s: _Rate


class ExpectedNetwork(Table, frozen=True):
    # The fewest RDMA ports that must be active, at that rate or more.
    ports: Annotated[int, Meta(ge=1, le=LARGEST_VALUE)]
    min_gbit_per_s: _Amount | None = None


class Expected(Table, frozen=True):
    """What the machine should be. None declares nothing."""

    gpus: _Count | None = None
    model: _Model | None = None
    # The least that any GPU's PCIe link may have.
    pcie_generation: _Count | None = None
    pcie_width: _Count | None = None
    links: Mapping[LinkClass, ExpectedLinks] = {}
    collectives: Mapping[Collective, ExpectedCollective] = {}
    platform: PlatformName | None = None
    driver: _Versions | None = None
    firmware: _Versions | None = None
    min_memory_gib: _Amount | None = None
    min_power_limit_watts: _Amount | None = None
    acs: _Acs | None = None
    iommu: _Iommu | None = None
    network: ExpectedNetwork | None = None


class Section(Table, frozen=True):
    """What holds for one GPU model, over what the rest of the file says."""

    base: _Shipped | None = None
    margins: Margins = Margins()
    silence: Mapping[_NodeRuleName, _Reason] = {}
    severity: Mapping[_NodeRuleName, Severity] = {}
    expect: Expected = Expected()


class PolicyFile(Table, frozen=True):
    format: _Format
    # A shipped policy, which the file adds to.
    base: _Shipped | None = None
    margins: Margins = Margins()
    silence: Mapping[_RuleName, _Reason] = {}
    severity: Mapping[_RuleName, Severity] = {}
    expect: Expected = Expected()
    model: Mapping[str, Section] = {}


@dataclass(frozen=True)
class PolicyName:
    """The policy that a node was held to: a file or a platform, the hash of its text, and its section."""

    name: str
    sha256: str
    section: str | None = None


@dataclass(frozen=True)
class Policy:
    margins: Margins = field(default_factory=Margins)
    # The reason for each rule that is silenced. Such a rule is listed as unchecked, with its reason.
    silenced: Mapping[str, str] = field(default_factory=dict)
    expected: Expected = field(default_factory=Expected)
    severities: Mapping[str, Severity] = field(default_factory=dict)
    # By words of a model's name, the whole policy for such nodes.
    sections: Mapping[str, Policy] = field(default_factory=dict)
    name: PolicyName | None = field(default=None, compare=False)

    def for_models(self, models: Iterable[str | None]) -> Policy:
        """The section with the longest name that fits the commonest model. Without one, the policy itself."""
        model = next((model for model, _ in Counter(filter(None, models)).most_common()), "")
        fitting = (
            key for key in self.sections if re.search(rf"(?i)(?<![^\W_]){re.escape(key)}(?![^\W_])", model)
        )
        return self.sections.get(max(fitting, key=len, default=""), self)

    def applied_to(self, alerts: Iterable[AnyAlert]) -> list[AnyAlert]:
        """Less those that it silences, and with its severities."""
        return [self.graded(alert) for alert in alerts if alert.rule not in self.silenced]

    def graded(self, alert: AnyAlert, least: Severity = Severity.NOTE) -> AnyAlert:
        """A fault that is only suspected stays so."""
        severity = min(self.severities.get(alert.rule, alert.severity), least, key=SEVERITY_RANK.__getitem__)
        if alert.suspected or severity is alert.severity:
            return alert
        message = f"{alert.message} The policy changes this from {alert.severity} to {severity}."
        return replace(alert, severity=severity, message=message)
