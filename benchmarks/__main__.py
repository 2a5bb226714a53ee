import argparse
import os
import platform
import sys
import time
import traceback

import psutil

from benchmarks import (
    backlogs,
    bursts,
    ceiling,
    decisions,
    estimates,
    ignored,
    ledger,
    month,
    nodes,
    packing,
    previous,
    scaling,
    sharing,
)
from benchmarks.results import Results

PARTS = {
    "scaling": scaling.scaling,
    "decisions": decisions.decisions,
    "nodes": nodes.nodes,
    "packing": packing.packing,
    "ceiling": ceiling.ceiling,
    "ignored": ignored.ignored,
    "depth": backlogs.depth,
    "quotas": backlogs.quotas,
    "users": backlogs.users,
    "pool": backlogs.pool,
    "fleets": backlogs.fleets,
    "storm": bursts.storm,
    "creation": bursts.creation,
    "ledger": ledger.ledger,
    "month": month.month,
    "estimates": estimates.estimates,
    "sharing": sharing.sharing,
    "last-operator": previous.last_operator,
    "last-simulator": previous.last_simulator,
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
        started_at = time.monotonic()
        psutil.cpu_times_percent()
        try:
            PARTS[part](results)
        except Exception:  # The other parts are still worth their time.
            traceback.print_exc()
            results.missed.append(f"The part {part} failed")
        # A busy host can tilt a ratio either way, most of all where a figure and its baseline cannot take turns.
        seconds, stolen = time.monotonic() - started_at, psutil.cpu_times_percent().steal
        print(f"({part} took {seconds:.0f} s, and the machine's host took away {stolen:.0f}% of the CPU)\n", flush=True)
    for name in results.missed:
        print(f"MISSED: {name}")
    sys.exit(bool(results.missed))


if __name__ == "__main__":
    main()
