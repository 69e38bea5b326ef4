"""Metrics as tables for a terminal."""

import textwrap
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from spl_uad_hf.evaluation import summary
from spl_uad_hf.evaluation.metrics import Metrics
from spl_uad_hf.text import plain_text


def print_metrics(metrics: Metrics) -> None:
    """Print the headline rates, then the errors by attack type and source, the worst first, and the refusals."""
    print(f"{metrics['num_live']:,} live and {metrics['num_attack']:,} attack presentations")
    headline = summary.ranking_rates(metrics)
    if metrics["threshold"] is not None:
        print(f"Threshold {metrics['threshold']} ({plain_text(metrics['threshold_source'])})")
        headline = summary.decision_rates(metrics) + headline
    _print_table(["Figure"], ["Rate", "95% interval", "Errors"], ([rate.name, *_figures(rate)] for rate in headline))
    for sentence in (summary.describe_refusals(metrics), metrics["intervals"] and summary.describe_intervals(metrics)):
        if sentence:
            print(f"\n{textwrap.fill(sentence, 80)}")

    if metrics["threshold"] is not None:
        rates = summary.attack_rates(metrics) + summary.live_rates(metrics)
        names = ["Type", "Source"] if metrics["by_source"] else ["Type"]
        rows = ([*[rate.name, rate.source][: len(names)], *_figures(rate)] for rate in rates)
        _print_table(names, ["Wrong", "95% interval", "Errors"], rows)
    tables = summary.refusal_tables(metrics)
    if metrics["auc"] is not None:
        tables += [summary.source_table(metrics)] if metrics["by_source"] else []
        tables.append(summary.fixed_rate_table(metrics))
    for headings, *body in tables:
        _print_table(headings[:1], headings[1:], body)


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
