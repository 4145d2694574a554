"""The least that a capture must measure for the analysis to judge a link. Plans keep to it."""

from linkprobe.schemas.units import MIB

# From here up, the link's rate rather than the cost of starting a copy decides the time.
LARGE_BYTES = 16 * MIB

# Two rounds give one degree of freedom, and an interval of 13 standard errors that says nothing.
MIN_ROUNDS = 3
