"""What the speed benchmarks share. It imports nothing of the package, so that they can time an earlier release too."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

COMMAND = (sys.executable, "-m", "spl_uad_hf")


def spread(values: np.ndarray, digits: int = 0) -> str:
    median = f"{np.median(values):.{digits}f}"
    return f"{median} ({values.min():.{digits}f} to {values.max():.{digits}f})" if len(values) > 1 else median


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for cells in (header, ["---", *["---:"] * (len(header) - 1)], *rows):
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


@contextmanager
def service(model: str | Path, environment: Mapping[str, str] = os.environ) -> Iterator[tuple[int, str]]:
    """Run `spl-uad serve` on loopback, and yield its process id and its address."""
    command, no_token = [*COMMAND, "serve", f"--model={model}", "--port=0"], {"SPL_UAD_TOKEN": ""}
    with subprocess.Popen(command, env={**environment, **no_token}, stderr=subprocess.PIPE, text=True) as server:
        try:
            log = ""
            while not (address := re.search(r"Serving on (\S+)", log)):
                log += server.stderr.readline() or sys.exit(f"The service did not start:\n{log}")
            yield server.pid, address[1]
        finally:
            server.terminate()
            print(server.communicate()[1], end="", file=sys.stderr)
