"""`gpuledger retire`."""

import time
from typing import Annotated

import typer

from gpuledger.cli.common.database import reading_ledger, writing_ledger
from gpuledger.cli.common.options import DatabaseUrl
from gpuledger.cli.common.output import note
from gpuledger.errors import UserError
from gpuledger.formats.wording import counted, span, when
from gpuledger.ledger import retirement
from gpuledger.ledger.retirement import Heard, last_heard

# An operator's checkpoint moves every few seconds, and is some seconds old when it is written.
OPERATOR_SILENCE_SECONDS = 20
COLLECTOR_SILENCE_SECONDS = 900
_LOOK_EVERY_SECONDS = 0.25


def retire(
    cluster: Annotated[str, typer.Argument(metavar="CLUSTER", help="Its name, as in `gpuledger report --by cluster`.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be ended, and change nothing.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Do not check that its recording has stopped.")] = False,
    database_url: DatabaseUrl = None,
) -> None:
    """End the open tasks, machines and quotas of a cluster that is gone, so that they stop costing.

    They end at the time it was last heard from. Its history stays. This cannot be undone.

    Example:
      gpuledger retire old-cluster
    """
    with reading_ledger(database_url) as connection:
        known = retirement.known_clusters(connection)
    if cluster not in known:
        raise UserError(f"The ledger has no cluster {cluster!r}. It has: {', '.join(known) or 'none'}.")
    if not force:
        _require_silence(cluster, database_url)
    with writing_ledger(database_url) as connection:
        at, ended = retirement.retire(connection, cluster)
        if dry_run:
            connection.rollback()
    what = f"{counted(ended.tasks, 'task')}, {counted(ended.machines, 'machine')} and {counted(ended.quotas, 'quota')}"
    done = f"{'Would end' if dry_run else 'Ended'} {what} at {when(at)} UTC, when the cluster was last heard from."
    print(done if any(ended) else "Nothing of that cluster is open.")


def _require_silence(cluster: str, database_url: str | None) -> None:
    """A live cluster's running tasks would be marked as lost, and cost nothing from then on."""

    def look() -> Heard | None:
        with reading_ledger(database_url) as connection:
            return last_heard(connection, cluster)

    if not (first := look()):
        return
    if first.by_collector and first.seconds_ago < COLLECTOR_SILENCE_SECONDS:
        raise UserError(f"Its collector wrote {span(first.seconds_ago)} ago. If you have stopped it, add --force.")
    if (wait := OPERATOR_SILENCE_SECONDS - first.seconds_ago) > 0:
        note(f"It was recorded a moment ago. Waiting {wait:.0f} s to see that it has stopped.")
    deadline = time.monotonic() + wait
    while time.monotonic() < deadline:
        time.sleep(_LOOK_EVERY_SECONDS)
        if (heard := look()) and heard.at != first.at:
            raise UserError(f"Cluster {cluster!r} is still being recorded. Stop its operator first.")
