"""The tables and the chart of `paper_tables.py`, from each system's scores."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from spl_uad_hf.evaluation.differences import paired_difference
from spl_uad_hf.evaluation.measuring import measure_table
from spl_uad_hf.evaluation.score_files import is_refused
from spl_uad_hf.fusion import THRESHOLD
from spl_uad_hf.labels import LIVE
from spl_uad_hf.storage import atomic_file

# By split, and then by system.
Scores = dict[str, dict[str, pd.DataFrame]]
# By split, and then by claim: what `paired_difference` gives.
Differences = dict[str, dict[str, dict]]

METRICS = {"accuracy": "ACC", "auc": "AUC", "eer": "EER", "acer": "ACER"}
# Each system, with the paper's own figures on UniAttackData+.
TABLES = {
    "Table 1": {
        "CLIP-V": (58.08, 43.10, 49.87, 49.99),
        "CLIP": (59.90, 58.21, 34.37, 34.87),
        "CoOp": (27.18, 21.97, 71.29, 71.29),
        "CoCoOp": (29.87, 20.29, 69.67, 69.67),
        "CFPL-FAS": (71.46, 73.50, 29.60, 29.60),
        "SPL-UAD at 1e-6": (67.97, 72.55, 34.00, 28.09),
        "SPL-UAD": (),
    },
    "Table 2": {
        "Neither": (61.20, 66.10, 39.80, 34.90),
        "SCPG": (65.40, 70.80, 36.70, 31.20),
        "CAA": (63.10, 68.20, 35.50, 30.40),
        "SPL-UAD": (67.97, 72.55, 34.00, 28.09),
    },
}
CHANCE = "SPL-UAD, against itself with another seed"
# The paper expects the first system of each to be the better. The last is no claim: it shows what chance alone does.
CLAIMS = {
    "Two branches, against one shared": ("SPL-UAD", "One shared branch"),
    "SCPG and CAA, against neither": ("SPL-UAD", "Neither"),
    "SCPG, against neither": ("SCPG", "Neither"),
    "CAA, against neither": ("CAA", "Neither"),
    "SCPG and CAA, against SCPG": ("SPL-UAD", "SCPG"),
    "SCPG and CAA, against CAA": ("SPL-UAD", "CAA"),
    "Text context, against none": ("Text context", "Neither"),
    "Image context, against none": ("Image context", "Neither"),
    "Both contexts, against text": ("SCPG", "Text context"),
    "Both contexts, against image": ("SCPG", "Image context"),
    "Moderate CAA, against strong": ("SPL-UAD", "Strong CAA"),
    CHANCE: ("SPL-UAD", "Another seed"),
}
CHARTED = {"auc": "AUC (the claim holds to the right)", "acer": "ACER (the claim holds to the left)"}


def write_report(scores: Scores, aucs: dict[float, float], rate: float, output_dir: Path) -> str:
    """Write results.md and differences.png, and return the text. `aucs` has each rate's AUC on validation."""
    names = next(iter(scores.values())).keys()
    claims = {claim: pair for claim, pair in CLAIMS.items() if set(pair) <= names}
    differences = {
        split: {claim: paired_difference(own[first], own[second]) for claim, (first, second) in claims.items()}
        for split, own in scores.items()
    }
    tried = ", ".join(f"{100 * auc:.1f} at {each:g}" for each, auc in sorted(aucs.items()))
    parts = [f"SPL-UAD and its variants learn at {rate:g}. Its AUC on validation was {tried}."]
    parts += [describe(split, own["SPL-UAD"]) for split, own in scores.items()]
    for title, systems in TABLES.items():
        rows = []
        for name, published in (item for item in systems.items() if item[0] in names):
            rows += [[name, f"`{split}`", *figures(own[name])] for split, own in scores.items()]
            rows += [[name, "*the paper's*", *(f"*{value:.2f}*" for value in published)]] * bool(published)
        parts.append(table(title, rows))
    rows = [
        [claim, f"`{split}`", *(difference(own[claim][key]) for key in METRICS)]
        for claim in claims
        for split, own in differences.items()
    ]
    text = "\n\n".join([*parts, table("Difference", rows)])
    with atomic_file(output_dir / "results.md") as partial:
        partial.write_text(text + "\n", encoding="utf-8")
    with atomic_file(output_dir / "differences.png") as partial:
        chart(differences, list(claims)).savefig(partial, format="png", dpi=100)
    return text


def describe(split: str, scores: pd.DataFrame) -> str:
    live = (scores["label"] == LIVE).sum()
    return (
        f"`{split}` has {live:,} live pictures and {len(scores) - live:,} attacks. "
        f"A refused picture counts as judged an attack. SPL-UAD refuses {is_refused(scores).sum():,}."
    )


def figures(scores: pd.DataFrame) -> list[str]:
    metrics = measure_table(scores, threshold=THRESHOLD, threshold_source="EER on validation")
    return [percent(metrics[key], metrics["intervals"].get(key), ".1f") for key in METRICS]


def difference(paired: dict | None) -> str:
    return percent(paired["difference"], paired["interval"], "+.1f") if paired else "n/a"


def percent(value: float | None, interval: list[float] | None, form: str) -> str:
    if value is None:
        return "n/a"
    bounds = " to ".join(format(100 * bound, form) for bound in interval or ())
    return format(100 * value, form) + (f" ({bounds})" if bounds else "")


def table(title: str, rows: list[list[str]]) -> str:
    """Return Markdown, in which a name stands only in the first of its rows."""
    lines = [[title, "On", *METRICS.values()], ["---"] * (2 + len(METRICS))]
    lines += [[row[0] * (row[0] != before[0]), *row[1:]] for before, row in zip([[""], *rows], rows, strict=False)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(differences: Differences, claims: list[str]) -> Figure:
    figure = Figure((10, 1.4 + len(claims) / 3), layout="constrained")
    panels = figure.subplots(1, len(CHARTED), sharey=True)
    for axes, (key, title) in zip(panels, CHARTED.items(), strict=True):
        axes.axvline(0, color="black", linewidth=0.8)
        if CHANCE in claims:
            axes.axhspan(len(claims) - 1.5, len(claims) - 0.5, color="0.92")
        for number, (split, own) in enumerate(differences.items()):
            offset, style = 0.6 * ((number + 0.5) / len(differences) - 0.5), {"color": f"C{number}"}
            known = {row + offset: paired[key] for row, paired in enumerate(own.values()) if paired[key]}
            for row, paired in known.items():
                axes.plot([100 * bound for bound in paired["interval"]], [row, row], **style)
            values = [100 * paired["difference"] for paired in known.values()]
            axes.plot(values, list(known), "osD^"[number % 4], markersize=5, label=split, **style)
        axes.set(
            title=title, xlabel="Difference in points, with its 95% interval", ylim=(max(len(claims), 1) - 0.5, -0.5)
        )
        axes.set_yticks(range(len(claims)), claims)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(differences))
    return figure
