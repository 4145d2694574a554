"""Turns a template into one self-contained page: styles, scripts, data and Plotly are all inlined."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import jinja2
from markupsafe import Markup

from linkprobe.analyze.model import wording
from linkprobe.analyze.model.coverage import AREA_NAMES
from linkprobe.analyze.model.wording import format_rate, format_share
from linkprobe.analyze.views import headings
from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.text import counted, printable
from linkprobe.schemas.units import format_size, format_volume
from linkprobe.schemas.version import VERSION

_PACKAGE = "linkprobe.analyze.views.html"

# The rows of a long list of nodes that show at once.
_ROSTER_PAGE = 15


def render_page(
    template: str,
    result: headings.Result,
    *,
    styles: Sequence[str],
    scripts: Sequence[str],
    data: Mapping[str, object],
    charts: bool,
    **context: object,
) -> str:
    """`data` is what the scripts read. Plotly is most of a page's size, so it comes only with `charts`."""
    code = [_static(name) for name in ("page.js", "charts.js", *scripts)]
    return (
        _environment()
        .get_template(template)
        .render(
            styles=[
                _static(name) for name in ("theme.css", "page.css", "verdict.css", "tables.css", *styles)
            ],
            scripts=[_plotly_bundle(), *code] if charts else code,
            data=_script_json(data),
            version=VERSION,
            faults=[alert for alert in result.alerts if alert.fails],
            provenance=headings.provenance_of(result),
            **context,
        )
    )


def rounded(value: float | None) -> float | None:
    """A number for a page's data: six figures, which is more than a chart shows, and None unless finite."""
    return float(f"{value:.6g}") if value is not None and math.isfinite(value) else None


def with_arrows(text: str) -> str:
    """Findings are worded in ASCII, for any terminal. A page can show a real arrow."""
    return text.replace(" -> ", " → ")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(_PACKAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        arrows=with_arrows,
        counted=counted,
        moment=lambda time: headings.span_of([time]),
        rate=format_rate,
        share=format_share,
        size=format_size,
        volume=format_volume,
        sentence=lambda text: text[:1].upper() + text[1:],
    )
    environment.globals.update(
        AREA_NAMES=AREA_NAMES, ROSTER_PAGE=_ROSTER_PAGE, headings=headings, words=wording
    )
    return environment


def _shown(value: object) -> object:
    """Escaping keeps a stranger's text from being markup; this keeps it from reordering its neighbours."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _script_json(data: Mapping[str, object]) -> Markup:
    """JSON in ASCII with no `<`, so that no string in it can end its script element."""
    return Markup(json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"))


@cache
def _static(name: str) -> Markup:
    return Markup((files(_PACKAGE) / "static" / name).read_text(encoding="utf-8"))


@cache
def _plotly_bundle() -> Markup:
    """Read as a file: importing plotly would cost more than all the rest of a page."""
    spec = find_spec("plotly")
    bundle = Path(spec.origin).parent / "package_data" / "plotly.min.js" if spec and spec.origin else None
    if bundle is None or not bundle.is_file():
        raise LinkprobeError(
            "The HTML page needs Plotly's plotly.min.js, which is not installed. "
            "Run `pip install --force-reinstall plotly`, or choose another output."
        )
    return Markup(bundle.read_text(encoding="utf-8"))
