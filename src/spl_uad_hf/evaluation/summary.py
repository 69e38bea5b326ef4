"""The rows and sentences that the terminal and the report both show."""

import math
from dataclasses import dataclass

from spl_uad_hf.evaluation.intervals import Interval
from spl_uad_hf.evaluation.metrics import FIXED_RATES, UNKNOWN, Metrics
from spl_uad_hf.labels import LIVE

REFUSALS_COUNT = "The rates are a gate's: a refused live face is rejected, and a refused attack is stopped."

Table = list[list[str]]  # The headings, then rows of a name and figures.


@dataclass(frozen=True)
class Rate:
    """One figure, with the count and the interval behind it where it has them."""

    name: str
    value: float | None
    interval: Interval | None = None
    errors: int | None = None
    total: int | None = None
    meaning: str = ""
    source: str = ""
    key: str = ""

    @property
    def value_text(self) -> str:
        return percent(self.value)

    @property
    def interval_text(self) -> str:
        if self.interval is None:
            return ""
        low, high = self.interval
        # A bound that all but touches an end is widened to it, which spares a row of zeros.
        return f"{percent(low if low >= 1e-5 else 0)} to {percent(high if high <= 1 - 1e-5 else 1)}"

    @property
    def count_text(self) -> str:
        return "" if self.errors is None or not self.total else f"{self.errors:,} of {self.total:,}"


def percent(rate: float | None) -> str:
    """A rate in per cent, with enough digits that only none reads as 0 and only all as 100."""
    if rate is None:
        return "n/a"
    digits = max(1, -math.floor(math.log10(100 * min(rate, 1 - rate)) + 1e-6)) if 0 < rate < 1 else 1
    return f"{100 * rate:.{min(digits, 6)}f}%"


def decision_rates(metrics: Metrics) -> list[Rate]:
    """The headline figures at the threshold."""
    by_type = metrics["apcer_by_type"]
    worst = max(by_type, key=lambda name: by_type[name] or 0, default="")
    worst_counts = metrics["num_missed_by_type"].get(worst), metrics["num_attack_by_type"].get(worst)
    pooled_counts = metrics["num_missed"], metrics["num_attack"]
    rejected = "live faces rejected or refused" if metrics["refusals"]["num_live"] else "live faces rejected"
    return [
        _rate(metrics, "apcer_max", "APCER, worst type", f"{worst or 'attacks'} passed as live", *worst_counts),
        _rate(metrics, "bpcer", "BPCER", rejected, metrics["num_rejected"], metrics["num_live"]),
        _rate(metrics, "acer_max", "ACER, worst type", "mean of the worst APCER and BPCER"),
        _rate(metrics, "apcer", "APCER, pooled", "attacks of all types passed as live", *pooled_counts),
        _rate(metrics, "acer", "ACER, pooled (HTER)", "mean of the pooled APCER and BPCER"),
        _rate(metrics, "accuracy", "Accuracy", "right verdicts"),
    ]


def ranking_rates(metrics: Metrics) -> list[Rate]:
    """The headline figures that need no threshold."""
    return [
        _rate(metrics, "auc", "AUC, pooled", "50% is chance, 100% is perfect"),
        _rate(metrics, "eer", "EER, pooled", "where the pooled APCER and BPCER meet"),
    ]


def refusal_tables(metrics: Metrics) -> list[Table]:
    """The refusals by reason, and the rates without them. No table where nothing was refused."""
    refusals = metrics["refusals"]
    if not refusals["by_reason"]:
        return []

    def shares(counts: Metrics) -> list[str]:
        pairs = ((counts[key], metrics[key]) for key in ("num_live", "num_attack"))
        return [f"{count:,} ({percent(count / total)})" if total else "n/a" for count, total in pairs]

    reasons = sorted(refusals["by_reason"].items(), key=lambda item: -sum(item[1].values()))
    rows = [[name, *shares(counts)] for name, counts in [("any reason", refusals), *reasons]]
    keys = {"APCER, worst type": "apcer_max", "BPCER": "bpcer", "APCER, pooled": "apcer", "EER, pooled": "eer"}
    rates = [[name, percent(metrics[key]), percent(metrics["judged"][key])] for name, key in keys.items()]
    return [[["Refused for", "Live", "Attacks"], *rows], [["Figure", "With refusals", "Judged alone"], *rates]]


def source_table(metrics: Metrics) -> Table:
    """The main figures of each source."""
    keys = {"ACER, worst": "acer_max", "ACER, pooled": "acer", "EER, pooled": "eer", "AUC, pooled": "auc"}
    rows = ([name, *(percent(part[key]) for key in keys.values())] for name, part in metrics["by_source"].items())
    return [["Source", *keys], *rows]


def fixed_rate_table(metrics: Metrics) -> Table:
    """What other thresholds would give."""
    keys = {
        "BPCER at that APCER, worst type": "bpcer_at_apcer_max",
        "BPCER at that APCER, pooled": "bpcer_at_apcer",
        "TPR at that FPR, pooled": "tpr_at_fpr",
    }
    rows = ([name, *map(percent, metrics[key].values())] for name, key in keys.items())
    return [["Fixed rate", *map(percent, FIXED_RATES)], *rows]


def describe_refusals(metrics: Metrics) -> str:
    """How the rates count refusals, or nothing where there are none."""
    refusals = metrics["refusals"]
    if not refusals["by_reason"]:
        return ""
    return (
        f"{refusals['num_live']:,} live and {refusals['num_attack']:,} attack presentations were refused. "
        f"{REFUSALS_COUNT}"
    )


def describe_intervals(metrics: Metrics) -> str:
    """What the intervals take as independent."""
    units = metrics["intervals"]["resampled_by"]
    if units == ["subject"]:
        return (
            "Intervals are resampled by subject, so few people give a wide interval however many pictures they have."
        )
    which = "Where no subject is named, intervals" if "subject" in units else "No subject is named, so intervals"
    unit = "frame or picture" if "video" not in units else "video, and each frame outside one,"
    return (
        f"{which} take each {unit if 'presentation' in units else 'video'} as independent. "
        "If several show one person, the intervals are too narrow: fill in the subject column."
    )


def attack_rates(metrics: Metrics) -> list[Rate]:
    """The APCER of each attack type in each source, the worst first."""
    rates = [
        Rate(
            name,
            value,
            part["intervals"] and part["intervals"]["apcer_by_type"][name],
            part["num_missed_by_type"][name],
            part["num_attack_by_type"][name],
            source=source,
        )
        for source, part in (metrics["by_source"] or {"": metrics}).items()
        for name, value in part["apcer_by_type"].items()
    ]
    return _worst_first(rates)


def live_rates(metrics: Metrics) -> list[Rate]:
    """The BPCER of each source, the worst first."""
    rates = [
        _rate(part, "bpcer", LIVE, "", part["num_rejected"], part["num_live"], source=source)
        for source, part in (metrics["by_source"] or {"": metrics}).items()
        if part["num_live"]
    ]
    return _worst_first(rates)


def group_rates(metrics: Metrics, key: str) -> list[Rate]:
    """Each group's `bpcer` or pooled `apcer`, the worst first. Rows that name no group come last."""
    errors, total = {"bpcer": ("num_rejected", "num_live"), "apcer": ("num_missed", "num_attack")}[key]
    parts = metrics.get("by_group", {}).items()
    rates = [_rate(part, key, name, "", part[errors], part[total]) for name, part in parts if part[key] is not None]
    has_names = any(rate.name != UNKNOWN for rate in rates)
    return sorted(_worst_first(rates), key=lambda rate: rate.name == UNKNOWN) if has_names else []


def group_table(metrics: Metrics) -> Table:
    """The figures that need both classes, for each group that has both. Empty where no named group does."""
    keys = {"eer": "EER, pooled", "auc": "AUC, pooled"}
    parts = {name: part for name, part in metrics.get("by_group", {}).items() if part["auc"] is not None}
    rates = {name: [_rate(part, key, name, "") for key in keys] for name, part in parts.items()}
    rows = [
        [name, *(text for rate in own for text in (rate.value_text, rate.interval_text))]
        for name, own in rates.items()
    ]
    headings = [text for heading in keys.values() for text in (heading, "95% interval")]
    return [[metrics["group_by"], *headings], *rows] if set(parts) - {UNKNOWN} else []


def describe_disparity(metrics: Metrics, key: str) -> str:
    """The worst group's `bpcer` or `apcer` against the best's, and whether chance could explain it."""
    if not (disparity := metrics["disparity"][key]):
        return ""
    worst, best = (metrics["by_group"][disparity[end]][key] for end in ("worst", "best"))
    if worst == best:
        return f"Every group's {key.upper()} is {percent(worst)}."
    ratio = f"is {disparity['ratio']:.2f} times the best" if best else "has no ratio to the best"
    ends = f"({disparity['worst']}, {percent(worst)})", f"({disparity['best']}, {percent(best)})"
    sentence = f"The worst {key.upper()} {ends[0]} {ratio} {ends[1]}."
    if not disparity["interval"]:
        return sentence
    low, high = disparity["interval"]
    finding = "The groups differ by more than chance" if low > 1 else "This much data cannot tell that from chance"
    span = f"{low:.2f} to {high:,.2f}" if high else f"{low:.2f} or more"
    return f"{sentence} {finding}: the ratio's 95% interval is {span}."


def describe_missing_groups(metrics: Metrics) -> str:
    """Say so where `--group_by` found nothing to compare."""
    if len(set(metrics["by_group"]) - {UNKNOWN}) > 1:
        return ""
    return f"These rows hold fewer than two values of {metrics['group_by']}, so there is nothing to compare."


def detector_table(comparison: Metrics) -> Table:
    """The main figures of each detector of a comparison."""
    keys = {
        "APCER, worst": "apcer_max",
        "BPCER": "bpcer",
        "ACER, pooled": "acer",
        "EER, pooled": "eer",
        "AUC, pooled": "auc",
    }
    rows = ([name, *(percent(own[key]) for key in keys.values())] for name, own in comparison["detectors"].items())
    return [["Detector", *keys], *rows]


def difference_table(comparison: Metrics, name: str) -> Table:
    """One detector against the first. It is better or worse only where the interval leaves out 0."""
    theirs, ours = (comparison["detectors"][each] for each in (comparison["baseline"], name))
    rows = []
    for rate in decision_rates(ours) + ranking_rates(ours):
        if found := comparison["differences"][name][rate.key]:
            low, high = found["interval"]
            is_better = low > 0 if rate.key in ("accuracy", "auc") else high < 0
            finding = "unclear" if low <= 0 <= high else "better" if is_better else "worse"
            change = [_points(found["difference"]), f"{_points(low)} to {_points(high)}", finding]
            rows.append([rate.name, percent(theirs[rate.key]), rate.value_text, *change])
    return [["Figure", "From", "To", "Points", "95% interval", ""], *rows]


def _points(difference: float) -> str:
    size = percent(abs(round(difference, 8))).removesuffix("%")
    return size if not float(size) else f"{'-' if difference < 0 else '+'}{size}"


def _worst_first(rates: list[Rate]) -> list[Rate]:
    return sorted(rates, key=lambda rate: (-(rate.value or 0), -(rate.total or 0)))


def _rate(
    metrics: Metrics,
    key: str,
    name: str,
    meaning: str,
    errors: int | None = None,
    total: int | None = None,
    source: str = "",
) -> Rate:
    interval = metrics["intervals"] and metrics["intervals"][key]
    return Rate(name, metrics[key], interval, errors, total, meaning, source, key)
