"""The versions of the program and of the formats that it writes."""

VERSION = "0.1.0"

# Raised only when a reader of the last format would misread the new one. A new nullable column is
# not such a change: readers ignore columns they do not know and treat absent ones as null.
# A capture carries the lowest format that holds it: 2 for a soak, and otherwise 1.
FORMAT_VERSION = 2
OLDEST_FORMAT_VERSION = 1

# The "schema" key of every --json document.
JSON_SCHEMA_VERSION = 1
