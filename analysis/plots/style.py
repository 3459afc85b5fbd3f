"""What all figures share: a journal's page width, its size of type, and colours that the colour-blind tell apart."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

WIDTH = 7.2  # inches, across two columns
FONT_SIZE = 8
BLUE, ORANGE, GREY, INK = "#2166ac", "#e66101", "#b8c2cc", "#1f2933"
CATEGORIES = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")  # Okabe and Ito's
LITERAL: dict[str, Any] = {"parse_math": False}  # for users' labels

_SETTINGS: Any = {"font.size": FONT_SIZE, "axes.titlesize": FONT_SIZE + 1, "legend.frameon": False}


def styled[**Arguments](plot: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
    """Draw a figure in this style, and leave the user's own settings as they were."""

    @wraps(plot)
    def draw(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Figure:
        with mpl.rc_context(_SETTINGS):
            figure = plot(*args, **kwargs)
            for panel in figure.axes:  # ticks take their size when first asked for, which may be after this block
                _ = panel.xaxis.majorTicks, panel.yaxis.majorTicks
        return figure

    return draw


def new_figure(height: float, width: float = WIDTH) -> Figure:
    """Start a figure that pyplot does not keep."""
    return Figure(figsize=(width, height), layout="constrained")


def entitle(panel: Axes, text: str = "") -> None:
    """Give a chart its title, and open its frame."""
    panel.set_title(text, loc="left", **LITERAL)
    panel.spines[["top", "right"]].set_visible(False)


def escaped(text: str) -> str:
    """Keep a user's label literal where Matplotlib cannot be told to, as in a legend."""
    return text.replace("$", r"\$")
