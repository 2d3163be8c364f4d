"""Rendering self-contained HTML pages, which run no script and fetch nothing."""

import io
import warnings
from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

from kernelbandits._internal.files import open_atomically
from kernelbandits.report.style import SETTINGS, Figure


def write_template(
    name: str,
    path: str | PathLike[str],
    filters: Mapping[str, Callable[..., Any]],
    **values: Any,
) -> None:
    """Render a template of this package, which extends base.html. All text is escaped."""
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("kernelbandits.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(filters, svg=_render_svg)
    page = templates.get_template(name).render(**values)
    with open_atomically(path, mode=0o666) as file:
        file.write(page.encode(errors="replace"))


def _render_svg(figure: Figure) -> str:
    """Markup in which Matplotlib has escaped all text, and left it to the browser's fonts."""
    import matplotlib
    from markupsafe import Markup

    buffer = io.StringIO()
    settings: Any = SETTINGS | {"svg.fonttype": "none", "svg.hashsalt": "kernelbandits"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        figure.savefig(buffer, format="svg", metadata=metadata)
    return Markup("<svg" + buffer.getvalue().partition("<svg")[2])
