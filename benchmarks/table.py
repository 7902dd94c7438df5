"""Timing whole commands, and printing the medians."""

import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.inputs import sh


class Table:
    def __init__(self) -> None:
        self._seconds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self._requests: dict[str, list[int]] = defaultdict(list)
        self._outputs: dict[str, str] = {}

    def time(self, row: str, column: str, script: str, cwd: Path, *, alike: bool = False) -> float:
        """With `alike`, every run of the row must print the same."""
        start = time.perf_counter()
        output = sh(script, cwd)
        seconds = time.perf_counter() - start
        if alike and self._outputs.setdefault(row, output) != output:
            sys.exit(f"{column} got another result for '{row}': {output!r}, not {self._outputs[row]!r}")
        self.add(row, column, seconds)
        return seconds

    def add(self, row: str, column: str, seconds: float) -> None:
        self._seconds[row][column].append(seconds)

    def count(self, row: str, requests: int) -> None:
        self._requests[row].append(requests)

    def markdown(self, columns: list[str]) -> str:
        """Each column but the first is also given as a multiple of the first."""
        counted = ["FUSE requests"] if self._requests else []
        lines = [["seconds", *columns, *counted], ["---"] * (1 + len(columns + counted))]
        for row, cells in self._seconds.items():
            line = [row]
            for column in columns:
                runs = cells.get(column)
                text = f"{statistics.median(runs):.3f} ({min(runs):.3f}-{max(runs):.3f})" if runs else ""
                if runs and column != columns[0] and cells.get(columns[0]):
                    text += f" {statistics.median(runs) / statistics.median(cells[columns[0]]):.2f}x"
                line.append(text)
            if counted:
                line.append(
                    f"{statistics.median_low(self._requests[row]):,}" if row in self._requests else ""
                )
            lines.append(line)
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)
