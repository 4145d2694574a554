"""One fault, with the hits that it explains."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from linkprobe.analyze.blame.rule import Effect, Hit, Rule
from linkprobe.analyze.model.alert import SEVERITY_RANK, Severity
from linkprobe.analyze.model.method import main_first
from linkprobe.analyze.model.parts import Medium, Pair, Part, PartKind, unit_of

# A part is blamed when this share of the directions that it carries show the fault.
MOST = 0.7


@dataclass(eq=False)
class Finding:
    """One fault. `own` are the hits that placed it, and `explained` those that it accounts for too."""

    part: Part
    own: list[Hit]
    explained: list[Hit]

    @cached_property
    def pairs(self) -> set[Pair]:
        return {hit.pair for hit in self.own if hit.pair}

    @cached_property
    def rule(self) -> Rule:
        return leading_rule(self.own)

    @cached_property
    def leading(self) -> list[Hit]:
        """The hits of the rule that names it."""
        return [hit for hit in self.own if hit.rule is self.rule]

    @cached_property
    def lead(self) -> Hit:
        """The hit that speaks for the others."""
        hits = sorted(self.leading, key=clearest)
        if not self.rule.typical:
            return hits[0]
        if self.part.kind is PartKind.HOST_LINK:  # its own copies give its size, and its peer copies do not
            hits = [hit for hit in hits if hit.medium is Medium.HOST] or hits
        alike = [hit for hit in hits if clearest(hit)[:3] == clearest(hits[0])[:3]]
        return alike[(len(alike) - 1) // 2]

    @property
    def is_disturbance(self) -> bool:
        return self.own[0].excuses is not None

    @property
    def is_on_paper(self) -> bool:
        """Whether it only differs from the policy. The wrong firmware, say, is no excuse for a slow link."""
        return self.rule.demanded and not self.explains(Effect.SLOWNESS)

    def explains(self, effect: Effect) -> bool:
        return any(effect in (self.rule.explains if h.explains is None else h.explains) for h in self.leading)

    def carries(self, pair: Pair, medium: Medium) -> bool:
        return pair in self.pairs or self.part.carries(pair, medium)

    @cached_property
    def fails(self) -> bool:
        return any(hit.fails for hit in self.own)

    @cached_property
    def unsettled(self) -> bool:
        return not self.fails and any(not hit.certainty.settled for hit in self.own)

    @property
    def shown(self) -> list[Hit]:
        """Its hits, but for what one slow link does to others under load."""
        return self.own + [h for h in self.explained if not h.pair or self.carries(h.pair, h.medium)]

    @property
    def severity(self) -> Severity:
        if not self.fails:
            return Severity.NOTE
        return min((hit.severity for hit in self.shown if hit.fails), key=SEVERITY_RANK.__getitem__)


def leading_rule(hits: Collection[Hit]) -> Rule:
    """The rule that the driver bears out; or else the earliest of those that show in most of the pairs."""
    if placed := [hit.rule for hit in hits if hit.part]:
        return min(placed, key=lambda rule: rule.rank)
    pairs = defaultdict(set)
    for hit in hits:
        pairs[hit.rule].add(unit_of(hit.pair) if hit.pair else None)
    widest = max(map(len, pairs.values()))
    return min((rule for rule, own in pairs.items() if len(own) >= MOST * widest), key=lambda rule: rule.rank)


def clearest(hit: Hit) -> tuple[object, ...]:
    """The plainest test, and in it the worst figure. The text breaks ties, so row order cannot."""
    test = main_first(hit.cell) if hit.cell and hit.timed else ()
    return hit.part is None, not hit.fails, test, hit.share, hit.detail
