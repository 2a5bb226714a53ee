"""The queue, read from the cluster. That needs neither the operator nor the database."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from gpuledger.cli.common.database import reading_ledger
from gpuledger.cli.common.options import listed
from gpuledger.cli.common.output import note
from gpuledger.errors import UserError
from gpuledger.formats.periods import duration
from gpuledger.model.operator_settings import NO_OVERRIDES, Overrides

if TYPE_CHECKING:
    from gpuledger.answers.live.cluster import LiveCluster
    from gpuledger.answers.live.one_namespace import OneNamespace
    from gpuledger.answers.live.queue import Waiter
    from gpuledger.kube.api import Api
    from gpuledger.model.pods.pod import PodReader

NAMES_SECONDS = 3
NO_LEDGER = "that needs the ledger, in GPULEDGER_DATABASE_URL"


def cluster_api() -> "Api":
    from gpuledger.kube.api import Api
    from gpuledger.kube.credentials import Credentials

    return Api(Credentials())


@asynccontextmanager
async def answering_api() -> AsyncIterator["Api"]:
    from gpuledger.answers.live.cluster import check_it_answers

    async with cluster_api() as api:
        await check_it_answers(api)
        yield api


def overrides_of(
    reserve_after: str | None, gpu_resources: list[str] | None, gpu_device_classes: list[str] | None
) -> Overrides:
    patience = None if reserve_after is None else duration(reserve_after, "--reserve-after")
    return Overrides(listed(gpu_resources), listed(gpu_device_classes), patience)


async def pod_reader(api: "Api", flags: Overrides = NO_OVERRIDES) -> "PodReader":
    from gpuledger.kube.settings import read_settings

    return (await read_settings(api)).overridden(flags).reader()


async def visible_cluster(
    api: "Api", namespace: str | None, flags: Overrides, names: dict[str, str]
) -> "LiveCluster | OneNamespace":
    """One namespace, for someone who may not list the whole cluster."""
    from gpuledger.answers.live.cluster import NotAllowed
    from gpuledger.answers.live.one_namespace import read_one

    try:
        return (await current_snapshot(api, flags))._replace(names=names)
    except NotAllowed:
        seen = await read_one(api, namespace or api.credentials.namespace(), flags, names)
        note(seen.caveat)
        return seen


async def current_snapshot(api: "Api", flags: Overrides) -> "LiveCluster":
    from gpuledger.answers.live.cluster import read_snapshot

    return await read_snapshot(api, api.clock.now(), flags)


async def with_forecasts(
    api: "Api", cluster: "LiveCluster", waiting: "list[Waiter]", database_url: str | None, only: str | None = None
) -> "list[Waiter]":
    from gpuledger.answers.live.estimates import forecasts as answers
    from gpuledger.answers.live.estimates.experience import Experience

    experience: Experience | str = NO_LEDGER
    if database_url and any(only in (None, each.pod_uid) for each in waiting):
        try:
            with reading_ledger(database_url, deadline=NAMES_SECONDS) as connection:
                experience = answers.read_experience(connection, cluster)
            cluster = await answers.with_job_deadlines(api, cluster)
        except UserError:
            experience = "the ledger could not be read"
    found = answers.forecasts(cluster, waiting, experience, only)
    return [each._replace(**found[each.pod_uid]._asdict()) if each.pod_uid in found else each for each in waiting]


def names_and_ids(database_url: str | None, user: str | None) -> tuple[dict[str, str], list[str]]:
    """Everyone's names, and this user's ids. The queue never waits long for Postgres."""
    if database_url:
        from gpuledger.answers.people import people
        from gpuledger.answers.sql import usernames

        try:
            with reading_ledger(database_url, deadline=NAMES_SECONDS) as connection:
                return people(connection).names, usernames(connection, user) if user else []
        except UserError as error:
            note(f"Showing ids instead of names. {error}")
    return {}, [user] if user else []
