"""Print each workload beside its rivals: ``python -m benchmarks [name ...]``."""

import argparse
import importlib
import os
from itertools import groupby
from pathlib import Path

# One thread for every contender. These must be set before NumPy is imported.
for library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
    os.environ[f"{library}_NUM_THREADS"] = "1"


def report(results):
    for workload, group in groupby(results, key=lambda result: result.workload):
        print(f"\n{workload}")
        print(f"  {'':34}{'seconds':>10}{'x skcig':>9}{'error':>9}{'peak MB':>9}")
        ours = None
        for result in group:
            ours = ours or result.seconds
            cells = [
                (result.seconds, 10, ".4g"),
                (result.seconds and result.seconds / ours, 9, ".2f"),
                (result.error, 9, ".1e"),
                (result.peak_mb, 9, ".0f"),
            ]
            line = "".join(
                ("" if value is None else format(value, spec)).rjust(width)
                for value, width, spec in cells
            )
            print(f"  {result.contender:34}{line}  {result.note}", flush=True)


def main():
    files = sorted(Path(__file__).parent.glob("bench_*.py"))
    known = [file.stem.removeprefix("bench_") for file in files]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {known}; all by default")
    names = parser.parse_args().names or known
    if unknown := set(names) - set(known):
        parser.error(f"unknown benchmarks {sorted(unknown)}; choose from {known}")
    for name in names:
        report(importlib.import_module(f"benchmarks.bench_{name}").run())


if __name__ == "__main__":
    main()
