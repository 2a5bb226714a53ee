import argparse
import os
import platform
import sys

import psutil

from benchmarks import ceiling, ignored, ledger, operator_runs
from benchmarks.results import Results

PARTS = {
    "depth": operator_runs.depth,
    "quotas": operator_runs.quotas,
    "users": operator_runs.users,
    "storm": operator_runs.storm,
    "creation": operator_runs.creation,
    "ignored": ignored.ignored,
    "ceiling": ceiling.ceiling,
    "ledger": ledger.ledger,
}


def main():
    parser = argparse.ArgumentParser(prog="make bench", description="Exits with 1 if a target is missed.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    chosen = parser.parse_args().parts or PARTS
    if unknown := set(chosen) - PARTS.keys():
        parser.error(f"no part is named {', '.join(unknown)}")
    memory = psutil.virtual_memory().total / 2**30
    print(f"{os.cpu_count()} cores, {memory:.0f} GiB, {platform.machine()}, Python {platform.python_version()}")
    results = Results()
    for part in chosen:
        PARTS[part](results)
    sys.exit(bool(results.missed))


if __name__ == "__main__":
    main()
