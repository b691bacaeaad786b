"""Render HTML pages that are one file each, open offline and fetch nothing."""

import base64
import io
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from histograde.execution.files import write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DOTS_PER_INCH = 160


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("histograde.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["thousands"] = "{:,}".format
    environment.filters["counted"] = lambda count, noun: f"{count:,} {noun}{'' if count == 1 else 's'}"
    environment.filters["measured"] = format_measurement
    environment.filters["percent"] = format_chance
    return environment


def format_chance(share: float) -> str:
    """Format a probability so that it never rounds to a certainty."""
    return "<1%" if share < 0.005 else ">99%" if share >= 0.995 else f"{share:.0%}"


def format_measurement(value: float | None, form: str) -> str:
    """Format a measurement. An undefined one is a dash, and a small one never reads as 0."""
    if value is None:
        return "\N{EN DASH}"
    text = form.format(value)
    return "<" + "1".join(text.rsplit("0", 1)) if value and text == form.format(0) else text


def render(template: str, **context: object) -> Markup:
    """Return a filled template, marked as safe so that another template does not escape it again."""
    return Markup(_environment().get_template(template).render(context))


def write_page(path: Path, template: str, **context: object) -> None:
    """Write a template that extends `base.html`. Its pictures must be data URIs: the page may load nothing else."""
    write_text(path, render(template, **context))


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode('ascii')}"


def figure_uri(figure: "Figure") -> str:
    """Return the figure as an SVG data URI, which stays sharp in print and shows at the figure's own size."""
    return data_uri(figure_svg(figure), "image/svg+xml")


def figure_svg(figure: "Figure") -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="svg", dpi=DOTS_PER_INCH, metadata={"Date": None, "Creator": None})
    return content.getvalue()
