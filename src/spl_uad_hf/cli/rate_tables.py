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
    print_table(["Figure"], ["Rate", "95% interval", "Errors"], ([rate.name, *_figures(rate)] for rate in headline))
    for sentence in (summary.describe_refusals(metrics), metrics["intervals"] and summary.describe_intervals(metrics)):
        print_sentence(sentence)

    if metrics["threshold"] is not None:
        rates = summary.attack_rates(metrics) + summary.live_rates(metrics)
        names = ["Type", "Source"] if metrics["by_source"] else ["Type"]
        rows = ([*[rate.name, rate.source][: len(names)], *_figures(rate)] for rate in rates)
        print_table(names, ["Wrong", "95% interval", "Errors"], rows)
    tables = summary.refusal_tables(metrics)
    if metrics["auc"] is not None:
        tables += [summary.source_table(metrics)] if metrics["by_source"] else []
        tables.append(summary.fixed_rate_table(metrics))
    for headings, *body in tables:
        print_table(headings[:1], headings[1:], body)
    if "by_group" in metrics:
        _print_groups(metrics)


def print_sentence(sentence: str | None) -> None:
    if sentence:
        print(f"\n{textwrap.fill(plain_text(sentence), 80)}")


def _print_groups(metrics: Metrics) -> None:
    for key, heading in (("bpcer", "BPCER"), ("apcer", "APCER, pooled")):
        if rates := summary.group_rates(metrics, key):
            rows = ([rate.name, *_figures(rate)] for rate in rates)
            print_table([metrics["group_by"]], [heading, "95% interval", "Errors"], rows)
            print_sentence(summary.describe_disparity(metrics, key))
    if table := summary.group_table(metrics):
        print_table(table[0][:1], table[0][1:], table[1:])
    print_sentence(summary.describe_missing_groups(metrics))


def _figures(rate: summary.Rate) -> list[str]:
    return [rate.value_text, rate.interval_text, rate.count_text]


def print_table(names: Sequence[str], numbers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(
        *(Column(Text(plain_text(name)), overflow="fold") for name in names),
        *(Column(name, justify="right", no_wrap=True) for name in numbers),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
    )
    for row in rows:
        table.add_row(*(Text(plain_text(cell)) for cell in row))
    print()
    Console().print(table)
