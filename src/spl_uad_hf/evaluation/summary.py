"""The rows and sentences that the terminal and the report both show."""

import math
from dataclasses import dataclass

from spl_uad_hf.evaluation.intervals import Interval
from spl_uad_hf.evaluation.metrics import Metrics
from spl_uad_hf.labels import LIVE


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
    return [
        _rate(metrics, "apcer_max", "APCER, worst type", f"{worst or 'attacks'} passed as live", *worst_counts),
        _rate(metrics, "apcer", "APCER", "attacks passed as live", metrics["num_missed"], metrics["num_attack"]),
        _rate(metrics, "bpcer", "BPCER", "live faces rejected", metrics["num_rejected"], metrics["num_live"]),
        _rate(metrics, "acer", "ACER (HTER)", "mean of APCER and BPCER"),
        _rate(metrics, "acer_max", "ACER, worst type", "mean of the worst APCER and BPCER"),
        _rate(metrics, "accuracy", "Accuracy", "right verdicts"),
    ]


def ranking_rates(metrics: Metrics) -> list[Rate]:
    """The headline figures that need no threshold."""
    return [
        _rate(metrics, "auc", "AUC", "50% is chance, 100% is perfect"),
        _rate(metrics, "eer", "EER", "where APCER and BPCER meet"),
    ]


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
    return Rate(name, metrics[key], metrics["intervals"] and metrics["intervals"][key], errors, total, meaning, source)
