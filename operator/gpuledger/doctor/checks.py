"""Runs the checks in order. One that cannot be made is reported as such, and stops only those that build on it."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import closing

from gpuledger.answers.live.cluster import check_it_answers, read_snapshot
from gpuledger.answers.sql import reading
from gpuledger.doctor import install, quotas, record, series
from gpuledger.doctor.findings import Finding, Verdict
from gpuledger.errors import UserError
from gpuledger.kube.api import Api, ApiError
from gpuledger.kube.credentials import Credentials
from gpuledger.kube.settings import read_settings
from gpuledger.ledger.database import Database
from gpuledger.model.operator_settings import Overrides
from gpuledger.prometheus.access import Access
from gpuledger.prometheus.client import Prometheus

QUERY_SECONDS = 30
PROMETHEUS_SECONDS = 10


async def of_cluster(namespace: str | None, flags: Overrides) -> AsyncIterator[Finding]:
    try:
        async with Api(Credentials()) as api:
            await check_it_answers(api)
            yield (definition := await _asked("crd", install.crd(api)))
            if definition.message == install.NOT_INSTALLED:
                return
            yield await _asked("leader", install.leader(api))
            settings = (await read_settings(api)).overridden(flags)
            yield await _asked("gate", install.gate(api, namespace or api.credentials.namespace(), settings))
            yield await _asked("protection", install.protection(api))
            yield await _asked("rights", install.rights(api))
            yield await _asked("resource-quotas", quotas.resource_quotas(api, settings.resources))
            for finding in await _of_quotas(api, flags):
                yield finding
    except UserError as error:
        yield Finding("cluster", "problem", str(error))


def of_database(url: str | None) -> Iterator[Finding]:
    if not url:
        yield Finding("database", "unknown", "No database is set.", "Set GPULEDGER_DATABASE_URL to check it.")
        return
    try:
        with closing(Database(url)) as database, reading(database, deadline=QUERY_SECONDS) as connection:
            yield (schema := Finding("database", *record.schema(connection)))
            if schema.level != "problem":
                yield Finding("recording", *record.recording(connection))
                yield Finding("prices", *record.prices(connection))
    except UserError as error:
        yield Finding("database", "problem", str(error))


def of_prometheus(access: Access | None) -> Iterator[Finding]:
    if not access:
        yield Finding("prometheus", "unknown", "No Prometheus is set.", "Set GPULEDGER_PROMETHEUS_URL to check it.")
        return
    checks: dict[str, Callable[[Prometheus, float], Verdict]] = {
        "gpu-series": series.gpu_use,
        "container-series": series.container_use,
        "own-series": series.own_metrics,
    }
    try:
        prometheus = Prometheus.at(access, PROMETHEUS_SECONDS)
        for name, check in checks.items():
            yield Finding(name, *check(prometheus, time.time()))
    except UserError as error:
        yield Finding("prometheus", "problem", str(error))


async def _asked(name: str, check: Awaitable[Verdict]) -> Finding:
    try:
        return Finding(name, *await check)
    except ApiError as error:
        lacks_a_right = error.status == 403 and " cannot " in str(error)
        return Finding(name, "unknown", str(error), "Run this as a cluster admin." if lacks_a_right else None)


async def _of_quotas(api: Api, flags: Overrides) -> list[Finding]:
    try:
        cluster = await read_snapshot(api, api.clock.now(), flags)
    except UserError as error:
        return [Finding(name, "unknown", str(error)) for name in ("coverage", "quotas", "priorities")]
    return [
        Finding("coverage", *quotas.coverage(cluster)),
        Finding("quotas", *quotas.as_written(cluster)),
        await _asked("priorities", quotas.priorities(api, cluster)),
    ]
