"""Opens a policy by its path or its platform's name, and lays its sections over its common part."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import reduce
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from linkprobe.analyze.model.platforms import BOARDS
from linkprobe.analyze.policy.file import Policy, PolicyFile, PolicyName
from linkprobe.analyze.policy.shipped import shipped_policy
from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.input_files import checked_toml, toml_text
from linkprobe.schemas.text import did_you_mean, printable

_Document = dict[str, Any]


def load_policy(given: str | os.PathLike[str] | None) -> Policy:
    """With none, the defaults."""
    if given is None:
        return Policy()
    path, shipped = Path(given), shipped_text(os.fspath(given))
    if not (shipped or path.suffix or len(path.parts) > 1 or os.path.lexists(path) or given == "-"):
        raise LinkprobeError(
            f"{given} is neither a file nor a shipped policy.{did_you_mean(path.name, BOARDS)} "
            f"The shipped ones are {', '.join(BOARDS)}."
        )
    text = shipped or toml_text(path)
    common = checked_toml(path, text, PolicyFile)
    name = PolicyName(printable(path.name), sha256(text.encode()).hexdigest())
    sections: dict[str, Policy] = {}
    for key, section in common.pop("model", {}).items():
        model = key.strip()
        if not model or model.casefold() in map(str.casefold, sections):
            raise LinkprobeError(
                f"{path}: model.{key!r} is empty or repeated. Give each section a GPU model."
            )
        if between := next((key for key in section.get("margins", ()) if key.startswith("compare_")), None):
            raise LinkprobeError(f"{path}: {between} holds for all models. Move it to the top [margins].")
        named = {"expect": {"model": model}}
        sections[model] = _policy(replace(name, section=printable(model)), named, common, section)
    return replace(_policy(name, common), sections=sections)


def shipped_text(name: str) -> str | None:
    """None if no platform has that name, or a file has it."""
    is_shipped = name.lower() in BOARDS and not os.path.isfile(name)  # noqa: PTH113
    return shipped_policy(name.lower()) if is_shipped else None


def _policy(name: PolicyName, *layers: _Document) -> Policy:
    """Each layer over those before it, and all of them over their base."""
    document = reduce(_laid_over, layers)
    if base := document.get("base"):
        document = _laid_over(msgspec.toml.decode(shipped_policy(base)), document)
    if document.get("severity", {}).get("unexpected-topology") == "note":
        raise LinkprobeError(
            f"{name.name}: as a note, unexpected-topology would pass a node that fails the policy. "
            "Remove the requirements instead."
        )
    file = msgspec.convert(document, PolicyFile)
    return Policy(
        margins=file.margins,
        silenced={rule.value: reason.strip() for rule, reason in file.silence.items()},
        expected=msgspec.structs.replace(file.expect, model=file.expect.model and file.expect.model.strip()),
        severities={rule.value: severity for rule, severity in file.severity.items()},
        name=name,
    )


def _laid_over(under: _Document, over: _Document) -> _Document:
    tables = {key: _laid_over(under[key], over[key]) for key in over if isinstance(under.get(key), dict)}
    return under | over | tables
