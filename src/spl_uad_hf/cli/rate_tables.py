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
        _print_sentence(sentence)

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
    if "by_group" in metrics:
        _print_groups(metrics)


def print_comparison(comparison: Metrics) -> None:
    """Print each detector's rates and what its file lacks, then its difference from the first."""
    detectors, first = comparison["detectors"], comparison["baseline"]
    print(f"{comparison['num_live']:,} live and {comparison['num_attack']:,} attack presentations are in every file")
    for name, metrics in detectors.items():
        facts = [
            f"threshold {metrics['threshold']} ({metrics['threshold_source']})"
            if metrics["threshold"] is not None
            else "no threshold"
        ]
        if missing := [f"{count:,} {label}" for label, count in metrics["missing"].items() if count]:
            facts.append(f"lacks {' and '.join(missing)} rows")
        if (refusals := metrics["refusals"])["by_reason"]:
            facts.append(f"refused {refusals['num_live']:,} live and {refusals['num_attack']:,} attack presentations")
        print(textwrap.fill(plain_text(f"{name}: {'; '.join(facts)}"), 80, subsequent_indent="  "))
    headings, *body = summary.detector_table(comparison)
    _print_table(headings[:1], headings[1:], body)
    for name in comparison["differences"]:
        headings, *body = summary.difference_table(comparison, name)
        if body:
            _print_sentence(f"From {first} to {name}, on the same pictures:")
            _print_table(headings[:1], headings[1:], body)
    if any(metrics["refusals"]["by_reason"] for metrics in detectors.values()):
        _print_sentence(summary.REFUSALS_COUNT)
    _print_sentence(summary.describe_intervals(detectors[first]))


def _print_sentence(sentence: str | None) -> None:
    if sentence:
        print(f"\n{textwrap.fill(plain_text(sentence), 80)}")


def _print_groups(metrics: Metrics) -> None:
    for key, heading in (("bpcer", "BPCER"), ("apcer", "APCER, pooled")):
        if rates := summary.group_rates(metrics, key):
            rows = ([rate.name, *_figures(rate)] for rate in rates)
            _print_table([metrics["group_by"]], [heading, "95% interval", "Errors"], rows)
            _print_sentence(summary.describe_disparity(metrics, key))
    if table := summary.group_table(metrics):
        _print_table(table[0][:1], table[0][1:], table[1:])
    _print_sentence(summary.describe_missing_groups(metrics))


def _figures(rate: summary.Rate) -> list[str]:
    return [rate.value_text, rate.interval_text, rate.count_text]


def _print_table(names: Sequence[str], numbers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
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
