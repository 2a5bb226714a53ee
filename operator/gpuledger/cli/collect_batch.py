"""`gpuledger collect-batch`."""

import logging
import signal
import time
from contextlib import suppress
from importlib.util import find_spec
from typing import Annotated

import typer

from gpuledger.cli.common.options import DatabaseUrl, listed, required_url, setting
from gpuledger.errors import UserError
from gpuledger.formats.periods import duration
from gpuledger.ledger.database import Database
from gpuledger.ledger.schema import migrate


def collect_batch(
    database_url: DatabaseUrl = None,
    once: Annotated[bool, setting("ONCE", "Poll once, then exit.")] = False,
    job_queue: Annotated[
        list[str] | None,
        typer.Option(
            "--job-queue", "--queue", envvar="GPULEDGER_JOB_QUEUE", metavar="NAMES", help="Names or ARNs. Default: all."
        ),
    ] = None,
    interval: Annotated[str, setting("INTERVAL", "The pause between polls.", metavar="DURATION")] = "30s",
    cluster_name: Annotated[
        str | None, setting("CLUSTER_NAME", "The `cluster` of each row. Default: aws-batch:ACCOUNT:REGION.")
    ] = None,
    retention: Annotated[
        str | None, setting("RETENTION", "Delete rows this long after they end.", metavar="DURATION")
    ] = None,
    metrics_port: Annotated[
        int | None, setting("METRICS_PORT", "Serve /metrics here while polling.", min=1, max=65535)
    ] = None,
    listen_address: Annotated[str, setting("LISTEN_ADDRESS", "The address of that port.")] = "127.0.0.1",
) -> None:
    """Record AWS Batch jobs and their machines. Credentials and region come from the usual AWS settings.

    Examples:
      AWS_REGION=us-east-1 gpuledger collect-batch --once
      gpuledger collect-batch --job-queue gpu,cpu --metrics-port 8080
    """
    url = required_url(database_url)
    if (pause := duration(interval, "--interval")) <= 0:
        raise UserError("--interval must be more than 0.")
    keep = duration(retention, "--retention") if retention else None
    if not find_spec("boto3"):
        raise UserError("collect-batch needs boto3. Install gpuledger with its `aws` extra: pip install '.[aws]'")

    from gpuledger.batch.aws import Aws
    from gpuledger.batch.collector import Collector
    from gpuledger.batch.service import Metrics, poll_for_ever

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("gpuledger").setLevel(logging.INFO)
    database = Database(url)
    migrate(database)
    collector = Collector(Aws(), database, queues=listed(job_queue), cluster=cluster_name, retention=keep)
    if once:
        poll = collector.poll(time.time())
        if poll.errors:
            raise UserError(" ".join(dict.fromkeys(map(str, poll.errors))))
        print(poll)
        return
    # A poll that is cut short is made again by the next start.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        metrics = Metrics()
        if metrics_port:
            metrics.serve(listen_address, metrics_port)
        poll_for_ever(collector, metrics, pause)
