"""`gpuledger cancel`."""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import typer

from gpuledger.admin.by_hand import whoami
from gpuledger.admin.cancel import Canceller, Plan, waiting_runs
from gpuledger.admin.flyte import FlyteAdmin
from gpuledger.answers.history.starts import have_started
from gpuledger.answers.live.targets import Found, Wanted, listed, one_meaning, projects_of, reachable, wanted_by
from gpuledger.cli.common import filters
from gpuledger.cli.common.cluster import answering_api, names_and_ids, pod_reader
from gpuledger.cli.common.database import reading_ledger
from gpuledger.cli.common.held_pods import REASON_HELP, ActedOnNamespace, checked_reason
from gpuledger.cli.common.options import DatabaseUrl
from gpuledger.cli.common.output import note, print_table, say
from gpuledger.errors import UserError
from gpuledger.formats.periods import duration
from gpuledger.formats.tables import Column
from gpuledger.formats.wording import counted, some_of, span
from gpuledger.kube.api import Api
from gpuledger.model.pods.actions import Signature

_ENDINGS_IN_A_ROW = 3
_PLANS = (
    Column("NAMESPACE", lambda plan: plan.pods[0].namespace),
    Column("RUN", lambda plan: plan.name),
    Column("USER", lambda plan: plan.pods[0].task.username),
    Column("RUNNING", lambda plan: sum(pod.life.state == "running" for pod in plan.pods), right=True),
    Column("QUEUED", lambda plan: sum(pod.life.state == "queued" for pod in plan.pods), right=True),
    Column("AGE", lambda plan: span(max(time.time() - plan.created_at, 0)), right=True, spare=1),
    Column("HOW", lambda plan: some_of(list(map(str, plan.endings)), _ENDINGS_IN_A_ROW)),
)


class _Choice(NamedTuple):
    wanted: Wanted
    user: str | None
    project: str | None
    older_than: float | None
    """With it, every run that has never started."""
    database_url: str | None


def cancel(
    run: Annotated[str | None, typer.Argument(metavar="RUN", help="A run's id, or a pod that is in no run.")] = None,
    never_started: Annotated[bool, typer.Option("--never-started", help="Every run with no started task.")] = False,
    older_than: Annotated[str | None, typer.Option(metavar="DURATION", help="With that: as old as this.")] = None,
    user: filters.User = None,
    project: filters.Project = None,
    workflow: filters.Workflow = None,
    namespace: ActedOnNamespace = None,
    reason: Annotated[str | None, typer.Option(help=REASON_HELP)] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be ended.")] = False,
    flyte_url: Annotated[
        str | None,
        typer.Option(envvar="GPULEDGER_FLYTE_URL", metavar="URL", help="Its token is GPULEDGER_FLYTE_TOKEN."),
    ] = None,
    database_url: DatabaseUrl = None,
) -> None:
    """End a run through its engine, so that no pod comes back. It uses your own rights, and goes on record.

    Examples:
      gpuledger cancel train -n team-a
      gpuledger cancel --never-started --older-than 12h --user user-a
    """
    if (run is None) != never_started or never_started != (older_than is not None):
        raise UserError("Name one run, or pass both --never-started and --older-than.")
    wanted = Wanted(namespace, workflow=workflow) if run is None else wanted_by(run, namespace, None, workflow)
    age = None if older_than is None else duration(older_than, "--older-than")
    choice, why = _Choice(wanted, user, project, age, database_url), None if reason is None else checked_reason(reason)
    flyte = FlyteAdmin(flyte_url, os.environ.get("GPULEDGER_FLYTE_TOKEN")) if flyte_url else None

    async def carry_out() -> None:
        async with answering_api() as api:
            canceller = Canceller(api, await pod_reader(api), flyte)
            plans = await _plans(api, canceller, choice)
            ready = _shown(plans)
            if ready and not dry_run:
                if not (yes or _is_confirmed(len(ready))):
                    raise UserError("Nothing was cancelled. To cancel without being asked, pass --yes.")
                waiting = ready if never_started else None
                if never_started and not yes:  # While the question was open, a new pod may have come and started.
                    waiting = await _plans(api, Canceller(api, canceller.reader, flyte), choice)
                ready = await _cancel_each(canceller, ready, Signature(await whoami(api), why), waiting)
            if left := len(plans) - len(ready):
                raise UserError(f"{left} of {counted(len(plans), 'run')} cannot be cancelled.")

    asyncio.run(carry_out())


async def _plans(api: Api, canceller: Canceller, choice: _Choice) -> list[Plan]:
    wanted = await reachable(api, choice.wanted)
    _names, users = names_and_ids(choice.database_url if choice.user else None, choice.user)

    # With all of each run's pods, whatever the filters say of them.
    found = await listed(api, canceller.reader, wanted._replace(workflow=None))
    projects = await projects_of(api, [each.pod for each in found]) if choice.project else {}

    def is_chosen(found: Found) -> bool:
        pod = found.pod
        is_theirs = choice.user is None or pod.task.username in users
        return is_theirs and choice.project in (None, projects.get(pod.uid)) and wanted.covers(pod)

    if choice.older_than is not None:
        runs = [run for run in waiting_runs(found, api.clock.now() - choice.older_than) if all(map(is_chosen, run))]
        return await _never_started(canceller, [await canceller.plan(run) for run in runs], choice.database_url)
    if not (found := list(filter(is_chosen, found))):
        raise UserError(f"{wanted.missing('is')} `gpuledger runs` lists those that are over too.")
    one_meaning([each.pod for each in found], wanted)
    if (pod := found[0].pod).task.run_id and not wanted.names_the_run_of(pod):
        raise UserError(f"{pod.name} is one pod of a run. To end the whole run: gpuledger cancel {pod.task.run_id}")
    return [plan for plan in [await canceller.plan(found)] if plan.endings or plan.obstacle]


async def _never_started(canceller: Canceller, plans: list[Plan], database_url: str | None) -> list[Plan]:
    started: dict[str, bool] = {}
    if database_url and plans:
        with reading_ledger(database_url) as connection:
            started = have_started(connection, [plan.pods[0].uid for plan in plans])
    unstarted = (plan for plan in plans if (plan.endings or plan.obstacle) and not started.get(plan.pods[0].uid))
    checked = [await canceller.if_never_started(plan, ledger_agrees=plan.pods[0].uid in started) for plan in unstarted]
    return list(filter(None, checked))


def _shown(plans: Sequence[Plan]) -> list[Plan]:
    """Returns those that can be cancelled."""
    if ready := [plan for plan in plans if not plan.obstacle]:
        print_table(_PLANS, ready)
    for plan in plans:
        if plan.obstacle:
            note(f"{plan}: {plan.obstacle}")
        elif len(plan.endings) > _ENDINGS_IN_A_ROW:
            say(f"{plan}: {', '.join(map(str, plan.endings))}")
    if not plans:
        say("There is nothing to cancel.")
    return ready


def _is_confirmed(runs: int) -> bool:
    sys.stdout.flush()
    print(f"Cancel {counted(runs, 'run')}? [y/N] ", end="", file=sys.stderr, flush=True)
    of_asyncio = signal.signal(signal.SIGINT, signal.default_int_handler)  # Which would wait for the answer.
    try:
        return sys.stdin.readline().strip().lower() in ("y", "yes")
    finally:
        signal.signal(signal.SIGINT, of_asyncio)


async def _cancel_each(
    canceller: Canceller, plans: Sequence[Plan], signature: Signature, waiting: Sequence[Plan] | None
) -> list[Plan]:
    """Returns those that did not fail. One that does stops no other. With `waiting`, only those that still wait."""
    done, allowed = [], {ending for plan in waiting or () if not plan.obstacle for ending in plan.endings}
    for plan in plans:
        try:
            is_due = waiting is None or allowed.issuperset(plan.endings)
            is_cancelled = is_due and await canceller.cancel(plan, signature, unless_started=waiting is not None)
        except UserError as error:
            note(f"{plan}: {error}")
            continue
        say(f"Cancelled {plan}" if is_cancelled else f"{plan} no longer waits, and is left alone.")
        done.append(plan)
    if canceller.unrecorded:
        note(f"The ledger will show the pods as deleted, and not who cancelled them. {canceller.unrecorded}")
    return done
