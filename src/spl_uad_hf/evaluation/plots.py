"""Plots. Users' text stays out of the report's: the page writes their legends, in any script and as plain text."""

import base64
import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import cycle, product
from typing import Any, cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.special import ndtri

from spl_uad_hf.evaluation.curve import ErrorCurve
from spl_uad_hf.evaluation.metrics import Metrics, two_class_curve
from spl_uad_hf.evaluation.score_files import BRANCH_COLUMNS, is_refused
from spl_uad_hf.evaluation.summary import percent
from spl_uad_hf.labels import ATTACK, DIGITAL, LABELS, LIVE, PHYSICAL

# Colours that stay apart under colour blindness.
LABEL_COLOURS = {LIVE: "#0072b2", PHYSICAL: "#e69f00", DIGITAL: "#cc79a7", ATTACK: "#d55e00"}
TYPE_COLOURS = ("#d55e00", "#009e73", "#56b4e9", "#785ef0", "#8c8c8c")
INK = "#1c2430"
_DET_TICKS = np.array([0.0001, 0.001, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95])
_MAX_POINTS = 5000  # More hide each other.


@dataclass(frozen=True)
class Plot:
    """A picture as a data address, and its legend as pairs of a name and a colour."""

    title: str
    caption: str
    image: str
    legend: list[tuple[str, str]] = field(default_factory=list)


def draw_plots(scores: pd.DataFrame, metrics: Metrics) -> list[Plot]:
    """Draw every plot that these scores allow. Refusals have no score, so they count only in the curves."""
    judged = scores[~is_refused(scores)]
    plots = [_histogram(judged, metrics["threshold"])] if len(judged) else []
    if len(judged) and all(np.isfinite(judged[column]).all() for column in BRANCH_COLUMNS):
        plots.append(_branches(judged))
    if metrics["auc"] is not None:
        curves = _curves(scores, metrics)
        plots += [_roc(curves, metrics), _det(curves, metrics)]
    return plots


def draw_comparison(tables: Mapping[str, pd.DataFrame], metrics: Mapping[str, Metrics]) -> bytes:
    """A PNG of each detector's DET curve on the same pictures, with a ring at its threshold."""
    first = next(iter(metrics.values()))
    plot, lines, names = _DetPlot(first), [], []
    cast(Figure, plot.axes.figure).set_size_inches(6.4, 5.6)
    styles = cycle(product(("-", "--", ":"), (INK, *TYPE_COLOURS)))
    for (name, scores), (dashes, colour) in zip(tables.items(), styles, strict=False):
        if curve := two_class_curve(scores["label"] != LIVE, scores["attack_score"], is_refused(scores)):
            lines.append(plot.draw(curve, color=colour, linestyle=dashes, linewidth=1.6))
            names.append(f"{name if len(name) <= 40 else f'…{name[-39:]}'} (EER {percent(curve.eer())})")
            if metrics[name]["threshold"] is not None:
                plot.mark(metrics[name], colour)
    for text in plot.axes.legend(lines, names, loc="upper right", fontsize=9).get_texts() if lines else ():
        text.set_parse_math(False)
    note = "A ring is a threshold; 0 is drawn at the edge." if lines else "A curve needs both."
    plot.axes.set_title(f"{first['num_live']:,} live and {first['num_attack']:,} attacks, pooled. {note}", fontsize=9)
    return _png(plot.axes)


def _histogram(scores: pd.DataFrame, threshold: float) -> Plot:
    axes = _axes("Attack score", "Share of the class's judged faces")
    legend = _label_legend(scores)
    for label, colour in legend:
        values = scores.loc[scores["label"] == label, "attack_score"]
        counts, edges = np.histogram(values, bins=30, range=(0, 1))
        axes.stairs(counts / len(values), edges, color=colour, fill=True, alpha=0.2)
        axes.stairs(counts / len(values), edges, color=colour, linewidth=1.5)
    axes.axvline(threshold, color=INK, linestyle="--", linewidth=1)
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return Plot("Scores by class", "Whatever lies left of the dashed threshold passes as live.", _image(axes), legend)


def _branches(scores: pd.DataFrame) -> Plot:
    axes = _axes("Physical branch (log-odds)", "Digital branch (log-odds)")
    # Shuffled, so that no class is drawn over another.
    shown = scores.sample(min(len(scores), _MAX_POINTS), random_state=0)
    physical, digital = (shown[column] for column in BRANCH_COLUMNS)
    axes.scatter(physical, digital, c=shown["label"].map(LABEL_COLOURS).tolist(), s=12, alpha=0.6, linewidths=0)
    axes.update_datalim([(-1, -1), (1, 1)])
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    # The fused score is at the threshold where exp(x) + exp(y) = 1.
    reach = max(-axes.get_xlim()[0], -axes.get_ylim()[0]) + 1
    along = np.linspace(-reach, reach, 400)
    axes.plot(-np.logaddexp(0, along), -np.logaddexp(0, -along), color=INK, linestyle="--", linewidth=1)
    caption = "A face passes as live below and left of the dashed line, where neither branch objects."
    if len(shown) < len(scores):
        caption += f" A random {len(shown):,} are drawn."
    return Plot("Physical against digital branch", caption, _image(axes), _label_legend(scores))


def _curves(scores: pd.DataFrame, metrics: Metrics) -> list[tuple[str, str, ErrorCurve]]:
    """The curve of all attacks, then those of the types that get through most."""
    is_attack = scores["label"] != LIVE
    columns = is_attack, scores["attack_score"], is_refused(scores)
    curves = [("all attacks, pooled", INK, ErrorCurve.with_refusals(*columns))]
    by_type = metrics["apcer_by_type"]
    if len(by_type) > 1:
        for name, colour in zip(sorted(by_type, key=by_type.get, reverse=True), TYPE_COLOURS, strict=False):
            kept = ~is_attack | (scores["attack_type"] == name)
            curves.append((name, colour, ErrorCurve.with_refusals(*(column[kept] for column in columns))))
    return curves


def _roc(curves: list[tuple[str, str, ErrorCurve]], metrics: Metrics) -> Plot:
    axes = _axes("Live faces rejected (FPR, BPCER)", "Attacks caught (TPR)")
    axes.plot([0, 1], [0, 1], color="#c5ccd6", linewidth=1)
    for _, colour, curve in reversed(curves):
        axes.plot(curve.bpcer, 1 - curve.apcer, color=colour, linewidth=2 if colour == INK else 1.3)
    _operating_point(axes, metrics["bpcer"], 1 - metrics["apcer"])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    caption = "The ring is the pooled operating point. Nearer the top left is better."
    return Plot("ROC curve", caption, _image(axes), [(name, colour) for name, colour, _ in curves])


def _det(curves: list[tuple[str, str, ErrorCurve]], metrics: Metrics) -> Plot:
    plot = _DetPlot(metrics)
    for _, colour, curve in reversed(curves):
        plot.draw(curve, color=colour, linewidth=2 if colour == INK else 1.3)
    plot.mark(metrics, INK)
    caption = (
        "The ring is the pooled operating point. Nearer the bottom left is better. A rate of 0 is drawn at the edge."
    )
    return Plot("DET curve", caption, _image(plot.axes), [(name, colour) for name, colour, _ in curves])


class _DetPlot:
    """Both error rates on the scale of normal deviates, where normal scores give a straight line."""

    def __init__(self, metrics: Metrics) -> None:
        self.axes = _axes("Attacks passed as live (APCER)", "Live faces rejected (BPCER)")
        # The axes end just past the smallest rate that this much data can show.
        self.smallest = float(np.clip(0.5 / max(metrics["num_live"], metrics["num_attack"]), _DET_TICKS[0], 0.005))
        ticks = _DET_TICKS[self.smallest <= _DET_TICKS]
        for axis in (self.axes.xaxis, self.axes.yaxis):
            axis.set_ticks(ndtri(ticks), [f"{100 * tick:g}%" for tick in ticks])
        limits = ndtri(self.smallest) - 0.15, 0.15 - ndtri(self.smallest)
        self.axes.set(xlim=limits, ylim=limits)

    def draw(self, curve: ErrorCurve, **style: Any) -> Line2D:
        return self.axes.plot(self._place(curve.apcer), self._place(curve.bpcer), **style)[0]

    def mark(self, metrics: Metrics, colour: str) -> None:
        _operating_point(self.axes, float(self._place(metrics["apcer"])), float(self._place(metrics["bpcer"])), colour)

    def _place(self, rate: np.ndarray) -> np.ndarray:
        return ndtri(np.clip(rate, self.smallest, 1 - self.smallest))


def _operating_point(axes: Axes, x: float, y: float, colour: str = INK) -> None:
    axes.plot(
        x, y, marker="o", markersize=9, markerfacecolor="white", markeredgecolor=colour, markeredgewidth=2, zorder=3
    )


def _label_legend(scores: pd.DataFrame) -> list[tuple[str, str]]:
    present = set(scores["label"].unique())
    return [(label, LABEL_COLOURS[label]) for label in LABELS if label in present]


def _axes(x_label: str, y_label: str) -> Axes:
    # Not pyplot, which picks a backend for the whole process.
    axes = Figure(figsize=(4.8, 3.7), layout="constrained").add_subplot(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e8ebf0", linewidth=0.8)
    axes.set_axisbelow(True)
    return axes


def _image(axes: Axes) -> str:
    return data_address(_png(axes), "image/png")


def _png(axes: Axes) -> bytes:
    buffer = io.BytesIO()
    cast(Figure, axes.figure).savefig(buffer, format="png", dpi=180)
    return buffer.getvalue()


def data_address(content: bytes, media_type: str) -> str:
    """An address that holds its own content, so that the page needs no other file."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
