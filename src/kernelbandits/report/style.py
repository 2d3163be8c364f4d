"""The colors, Matplotlib settings and labels that all plots share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from kernelbandits._internal import extras

extras.require_extra("plot")

import matplotlib  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402

# Okabe and Ito's palette, which stays distinguishable under color blindness.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#6f5bb5", "#8a7a1f")
GREY, INK = "#b4bac2", "#1f2933"
WIDTH_INCHES = 7.6
_MAX_LABEL_LENGTH = 36

SETTINGS: dict[Any, Any] = {
    "font.size": 10,
    "text.color": INK,
    "text.parse_math": False,  # "$100 - $200" is a level's name, not a formula
    "text.usetex": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ebee",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
}


@contextmanager
def create_canvas(height: float) -> Iterator[Figure]:
    """A figure that is not managed by pyplot. `SETTINGS` apply only within the block."""
    with matplotlib.rc_context(SETTINGS):
        yield Figure(figsize=(WIDTH_INCHES, height), layout="constrained")


def assign_arm_colors(shares: np.ndarray) -> dict[int, str]:
    """A color for each of the most chosen arms, by index. The others are pooled in `GREY`."""
    arm_indices = np.sort(np.argsort(-shares, kind="stable")[: len(COLOURS)])
    return dict(zip(arm_indices.tolist(), COLOURS, strict=False))


def truncate_label(name: object) -> str:
    """A one-line label of limited length. It keeps the suffix, in which similar names differ."""
    text = "".join(c if c.isprintable() else " " for c in str(name))
    return (
        text if len(text) <= _MAX_LABEL_LENGTH else f"{text[: _MAX_LABEL_LENGTH - 11]}…{text[-10:]}"
    )
