"""`spl-uad inspect`: what a dataset holds, and what is wrong with it."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from jsonargparse import ArgumentParser, Namespace

from spl_uad_hf.cli.data_options import add_data_arguments, read_data_arguments
from spl_uad_hf.labels import LABELS, LIVE

UNREADABLE_INPUT = 1
_MAX_TABLE_ROWS = 100


def add_arguments(parser: ArgumentParser) -> None:
    add_data_arguments(parser, positional=True)
    parser.add_argument("--format", choices=["table", "json"], default="table", help="json lists every file concerned")


def run(options: Namespace) -> int:
    from spl_uad_hf.data.audit import summarise
    from spl_uad_hf.data.loading import load_as_listed

    data, data_options = read_data_arguments(options)
    layout, splits, notes = load_as_listed(data, dataclasses.replace(data_options, allow_unlabelled=True))
    summary = {"layout": layout, **summarise(splits, notes)}
    if options.format == "json":
        print(json.dumps(summary, indent=2))
    else:
        _print_tables(summary)
    return UNREADABLE_INPUT if any(problem["kind"] == "unreadable" for problem in summary["problems"]) else 0


def _print_tables(summary: Mapping[str, Any]) -> None:
    print(f"Layout: {summary['layout']}")
    _print_table("Label", summary["splits"])
    _print_table("Attack type", summary["attack_types"])
    sources = {
        split: {source: _live_and_attacks(counts) for source, counts in by_source.items()}
        for split, by_source in summary["sources"].items()
    }
    if len({source for by_source in sources.values() for source in by_source}) > 1:
        _print_table("Source (live / attack)", sources)
    print("\nProblems:" if summary["problems"] else "\nNo problems found.")
    for problem in summary["problems"]:
        print(f"- {problem['message']}")


def _live_and_attacks(counts: Mapping[str, int]) -> str:
    attacks = sum(count for label, count in counts.items() if label in LABELS and label != LIVE)
    return f"{counts.get(LIVE, 0):,} / {attacks:,}"


def _print_table(title: str, by_split: Mapping[str, Mapping[str, int | str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column(title, overflow="fold")
    for split in by_split:
        table.add_column(_printable(split), justify="right", overflow="fold")
    names = list(dict.fromkeys(name for counts in by_split.values() for name in counts))
    for name in names[:_MAX_TABLE_ROWS]:
        cells = (counts.get(name, "") for counts in by_split.values())
        table.add_row(_printable(name), *(cell if isinstance(cell, str) else f"{cell:,}" for cell in cells))
    if table.rows:
        print()
        Console(markup=False, emoji=False, highlight=False).print(table)
    if len(names) > _MAX_TABLE_ROWS:
        print(f"... and {len(names) - _MAX_TABLE_ROWS:,} more. --format json lists them all.")


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)
