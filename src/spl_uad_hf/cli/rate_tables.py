"""Metrics as tables for a terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from spl_uad_hf.evaluation import summary
from spl_uad_hf.evaluation.metrics import Metrics
from spl_uad_hf.text import plain_text


def print_metrics(metrics: Metrics) -> None:
    """Print the headline rates, then the errors by attack type and source, the worst first."""
    print(f"{metrics['num_live']:,} live and {metrics['num_attack']:,} attack presentations")
    headline = summary.ranking_rates(metrics)
    if metrics["threshold"] is not None:
        print(f"Threshold {metrics['threshold']} ({plain_text(metrics['threshold_source'])})")
        headline = summary.decision_rates(metrics) + headline
    _print_table(["Figure"], ["Rate", "95% interval", "Errors"], ([rate.name, *_figures(rate)] for rate in headline))

    if metrics["threshold"] is not None:
        rates = summary.attack_rates(metrics) + summary.live_rates(metrics)
        names = ["Type", "Source"] if metrics["by_source"] else ["Type"]
        rows = ([*[rate.name, rate.source][: len(names)], *_figures(rate)] for rate in rates)
        _print_table(names, ["Wrong", "95% interval", "Errors"], rows)
    if metrics["auc"] is None:
        return
    if metrics["by_source"]:
        rows = (
            [name, *(summary.percent(part[key]) for key in ("acer", "eer", "auc"))]
            for name, part in metrics["by_source"].items()
        )
        _print_table(["Source"], ["ACER", "EER", "AUC"], rows)
    fixed = {"BPCER at that APCER": metrics["bpcer_at_apcer"], "TPR at that FPR": metrics["tpr_at_fpr"]}
    _print_table(
        ["Fixed rate"],
        [summary.percent(float(rate)) for rate in metrics["tpr_at_fpr"]],
        ([name, *map(summary.percent, values.values())] for name, values in fixed.items()),
    )


def _figures(rate: summary.Rate) -> list[str]:
    return [rate.value_text, rate.interval_text, rate.count_text]


def _print_table(names: Sequence[str], numbers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(
        *(Column(name, overflow="fold") for name in names),
        *(Column(name, justify="right", no_wrap=True) for name in numbers),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
    )
    for row in rows:
        table.add_row(*(Text(plain_text(cell)) for cell in row))
    print()
    Console().print(table)
