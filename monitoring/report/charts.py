"""The report's line charts. They hold no text of the user's, which matplotlib would read as formulas."""

import base64
import io
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
from matplotlib import dates, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from ...labeling.audits import wilson
from ...ledger.queries.totals import Purchase
from ...schemas.records import VersionNote

ACCENT = "#0f766e"
MUTED = "#64748b"
_WARNING = "#b45309"
_LINES = "#e2e8f0"


def new_chart(across: str, up: str) -> tuple[Figure, Axes]:
    """Return an empty chart with these axis titles.

    It is about as many points wide as a phone has pixels for it, so that its text keeps its size there.
    """
    figure = Figure((4.6, 2.9))
    axes = figure.add_axes((0.18, 0.17, 0.77, 0.79))
    axes.set_xlabel(across, color=MUTED, fontsize=11)
    axes.set_ylabel(up, color=MUTED, fontsize=11)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(_LINES)
    axes.tick_params(length=0, labelcolor=MUTED, labelsize=11)
    axes.grid(axis="y", color=_LINES)
    axes.set_axisbelow(True)
    return figure, axes


def accuracy_chart(versions: Sequence[VersionNote]) -> Figure:
    """Draw each version's audit accuracy and its interval against the labels bought."""
    figure, axes = new_chart("Labels bought", "Accuracy")
    points = [(note["labels_bought"], note["audit_accuracy"] or 0, note["audit_answers"]) for note in versions]
    bought, accuracy, answers = np.array(points).T
    low, high = np.array(list(map(wilson, accuracy * answers, answers))).T
    axes.fill_between(bought, low, high, color=ACCENT, alpha=0.14, lw=0)
    axes.plot(bought, accuracy, "o-", markevery=[-1], color=ACCENT, lw=2)
    axes.set_xlim(left=0)
    axes.set_ylim(top=1.01)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    return figure


def spend_chart(purchases: Sequence[Purchase], budget: int | None) -> Figure:
    """Draw the labels bought over time, and the budget if there is one."""
    figure, axes = new_chart("Time (UTC)", "Labels bought")
    margin = max((purchases[-1].at - purchases[0].at) / 50, 1)
    seconds = [purchases[0].at - margin, *(purchase.at for purchase in purchases), purchases[-1].at + margin]
    times = np.array([datetime.fromtimestamp(second, UTC) for second in seconds])
    bought = np.cumsum([0, *(purchase.labels for purchase in purchases), 0])
    axes.step(times, bought, where="post", color=ACCENT, lw=2)
    axes.fill_between(times, bought, step="post", color=ACCENT, alpha=0.1, lw=0)
    if budget is not None:
        axes.axhline(budget, color=_WARNING, lw=1.2, ls="--", label=f"budget: {budget:,}")
        axes.legend(frameon=False, loc="lower right")
    axes.set_xlim(times[0], times[-1])
    axes.set_ylim(0, 1.06 * max(bought[-1], budget or 0))
    # Any fewer, and some spans of time have no step to suit them.
    most = dict.fromkeys(range(dates.YEARLY, dates.MICROSECONDLY + 1), 5) | {dates.DAILY: 6}
    locator = dates.AutoDateLocator(tz=UTC, minticks=2, maxticks=most)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.AutoDateFormatter(locator, UTC))  # type: ignore[no-untyped-call]
    axes.xaxis.get_major_formatter().scaled = {  # type: ignore[attr-defined]
        1 / 86_400: "%H:%M:%S",
        1 / 1_440: "%H:%M",
        1 / 24: "%d %b %Hh",
        1: "%d %b",
        365: "%b %Y",
    }
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def data_uri(figure: Figure) -> str:
    """Return a chart as an SVG that can stand inside a page."""
    svg = io.BytesIO()
    with rc_context({"svg.hashsalt": "labelsieve"}):
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
