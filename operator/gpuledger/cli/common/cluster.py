"""The queue, read from the cluster. That needs neither the operator nor the database."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gpuledger.answers.live.cluster import LiveCluster, NotAllowed, check_it_answers, read_snapshot
from gpuledger.answers.live.estimates.experience import Experience
from gpuledger.answers.live.estimates.forecasts import forecasts, read_experience, with_job_deadlines
from gpuledger.answers.live.one_namespace import OneNamespace, read_one
from gpuledger.answers.live.queue import Waiter
from gpuledger.answers.people import people
from gpuledger.cli.common.database import reading_ledger
from gpuledger.cli.common.options import listed
from gpuledger.cli.common.output import note
from gpuledger.errors import UserError
from gpuledger.formats.periods import duration
from gpuledger.kube.api import Api
from gpuledger.kube.credentials import Credentials
from gpuledger.kube.settings import read_settings
from gpuledger.model.operator_settings import NO_OVERRIDES, Overrides
from gpuledger.model.pods.pod import PodReader

NAMES_SECONDS = 3
NO_LEDGER = "that needs the ledger, in GPULEDGER_DATABASE_URL"


@asynccontextmanager
async def answering_api() -> AsyncIterator[Api]:
    async with Api(Credentials()) as api:
        await check_it_answers(api)
        yield api


def overrides_of(
    reserve_after: str | None, gpu_resources: list[str] | None, gpu_device_classes: list[str] | None
) -> Overrides:
    patience = None if reserve_after is None else duration(reserve_after, "--reserve-after")
    return Overrides(listed(gpu_resources), listed(gpu_device_classes), patience)


async def pod_reader(api: Api, flags: Overrides = NO_OVERRIDES) -> PodReader:
    return (await read_settings(api)).overridden(flags).reader()


async def visible_cluster(
    api: Api, namespace: str | None, flags: Overrides, names: dict[str, str]
) -> LiveCluster | OneNamespace:
    """One namespace, for someone who may not list the whole cluster."""
    try:
        return (await read_snapshot(api, api.clock.now(), flags))._replace(names=names)
    except NotAllowed:
        seen = await read_one(api, namespace or api.credentials.namespace(), flags, names)
        note(seen.caveat)
        return seen


async def with_forecasts(
    api: Api, cluster: LiveCluster, waiting: list[Waiter], database_url: str | None, only: str | None = None
) -> list[Waiter]:
    experience: Experience | str = NO_LEDGER
    if database_url and any(only in (None, each.pod_uid) for each in waiting):
        try:
            with reading_ledger(database_url, deadline=NAMES_SECONDS) as connection:
                experience = read_experience(connection, cluster)
            cluster = await with_job_deadlines(api, cluster)
        except UserError:
            experience = "the ledger could not be read"
    found = forecasts(cluster, waiting, experience, only)
    return [each._replace(**found[each.pod_uid]._asdict()) if each.pod_uid in found else each for each in waiting]


def names_and_ids(database_url: str | None, user: str | None) -> tuple[dict[str, str], list[str]]:
    """Everyone's names, and this user's ids. The queue never waits long for Postgres."""
    if database_url:
        try:
            with reading_ledger(database_url, deadline=NAMES_SECONDS) as connection:
                known = people(connection)
            return known.names, list(known.ids_of(user)) if user else []
        except UserError as error:
            note(f"Showing ids instead of names. {error}")
    return {}, [user] if user else []
