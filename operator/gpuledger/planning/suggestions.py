"""Chooses a pool and its members' guarantees from a workload, and finds the fewest GPUs for a wait."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import median_low
from typing import NamedTuple

from gpuledger.errors import UserError
from gpuledger.formats.wording import counted, span
from gpuledger.model.quotas.quota import Quota, read_quota
from gpuledger.model.values import Json
from gpuledger.planning.figures import figures_of
from gpuledger.planning.fleet import MAX_GPUS, peak
from gpuledger.planning.pools import departments_in
from gpuledger.planning.quota_files import API_VERSION
from gpuledger.planning.replay import Policy, Progress, Run, replay
from gpuledger.planning.schema import problems_of
from gpuledger.planning.workload import Task, Workload

_BISECTIONS = 60


class Options(NamedTuple):
    pool: str
    reclaim_after: str | None = None
    settings: Policy = Policy(())
    """With no quotas."""
    gpu_model: str | None = None
    present_quotas: Sequence[Quota] = ()
    """Their departments are kept."""


class Suggestion(NamedTuple):
    gpus: int
    bodies: list[Json]
    """The pool, then its members."""
    guarantees: dict[str, int]
    """By project."""
    policy: Policy
    method: str


class _Team(NamedTuple):
    gpu_seconds: float
    largest: int
    typical: int
    peak: int
    """The most that it would have held at once, had nothing waited."""


def check_options(options: Options) -> None:
    if problems := problems_of(_pool(options, 1)):
        raise UserError(f"The API server would refuse the pool {options.pool!r}. {problems[0].rstrip('.')}.")


class Adviser:
    def __init__(self, workload: Workload, options: Options) -> None:
        check_options(options)
        self._workload, self._options = workload, options
        self._departments = departments_in(options.present_quotas, options.gpu_model)
        by_project = defaultdict(list)
        for task in workload.tasks:
            by_project[task.request.project or ""].append(task)
        self._teams = {
            project: _team(tasks)
            for project, tasks in sorted(by_project.items())
            if not problems_of(
                self._member("member", project, 1, 1, "pool")
            )  # The others borrow, as pods of no member do.
        }

    def for_gpus(self, gpus: int) -> Suggestion:
        floor, floors = next((name, each) for name, each in self._floors() if sum(each.values()) <= gpus)
        guarantees = {project: part for project, part in _divided(gpus, self._teams, floors).items() if part}
        options = self._options
        bodies, after = [_pool(options, gpus)], options.reclaim_after
        prefix = f"{options.pool}-" if options.gpu_model else ""
        taken, pools = {options.pool}, dict[str, str]()
        for project in guarantees:
            pool = options.pool
            for department in self._departments.get(project, ()):
                if department not in pools:
                    (pools[department],) = unique_names([prefix + department.removeprefix(prefix)], taken)
                    bodies.append(_body(pools[department], {"pool": pool, "limit": gpus}))
                pool = pools[department]
            (name,) = unique_names([prefix + project], taken)
            bodies.append(self._member(name, project, guarantees[project], gpus, pool))
        spare = gpus - sum(guarantees.values())
        method = (
            f"The pool has {counted(gpus, 'GPU')}. Projects get guarantees in proportion to their GPU-hours, "
            f"each {floor}no more than it ever wanted at once. "
            + (f"That leaves {spare:,} guaranteed to nobody. " if spare else "")
            + ("Each stays in its department, which is guaranteed the sum of its teams. " if pools else "")
            + "Every project may borrow whatever stands idle"
            + (f", and a guarantee is reclaimed after {after}." if after else ". Nothing is evicted.")
        )
        policy = options.settings._replace(quotas=list(map(read_quota, bodies)))
        return Suggestion(gpus, bodies, guarantees, policy, method)

    def for_wait(self, seconds: float, progress: Callable[[int], Progress | None]) -> tuple[Suggestion, Run]:
        """Bisects. One GPU fewer is seen to miss the target, though a queue need not improve with every GPU."""
        tasks = self._workload.tasks
        too_few, too_long = max(_sizes(tasks)) - 1, None
        # With as many as were ever wanted at once, only a group that books ahead can make anything wait.
        enough, best = max(_peak(tasks), too_few + 1), None
        while not best or enough - too_few > 1:
            gpus = (too_few + enough + 1) // 2
            suggestion = self.for_gpus(gpus)
            run = replay(self._workload.on(gpus), suggestion.policy, progress(gpus))
            if (p95 := figures_of(run.attempts).total.p95_wait_seconds or 0) <= seconds:
                enough, best = gpus, (suggestion, run)
            else:
                too_few, too_long, enough = gpus, p95, enough if gpus < enough else 2 * gpus
        suggestion, run = best
        fewer = (
            f"With {too_few:,} it is {span(too_long - seconds)} more."
            if too_long
            else "With fewer, the largest task never starts."
        )
        if enough > MAX_GPUS:
            raise UserError(f"That wait takes {enough:,} GPUs, and a quota can have {MAX_GPUS:,}. Allow a longer one.")
        found = f"The search ends at {counted(enough, 'GPU')} for a p95 wait of at most {span(seconds)}. {fewer}"
        return suggestion._replace(method=f"{found} {suggestion.method}"), run

    def _floors(self) -> Iterator[tuple[str, dict[str, int]]]:
        """A task that is larger than its team's guarantee can only ever borrow."""
        yield "at least its largest task and ", {name: team.largest for name, team in self._teams.items()}
        yield "at least its median task and ", {name: team.typical for name, team in self._teams.items()}
        yield "", dict.fromkeys(self._teams, 0)

    def _member(self, name: str, project: str, guaranteed: int, limit: int, pool: str) -> Json:
        match = {"project": project} | ({"gpuModel": self._options.gpu_model} if self._options.gpu_model else {})
        return _body(name, {"match": match, "pool": pool, "guaranteed": guaranteed, "limit": limit})


def _team(tasks: list[Task]) -> _Team:
    sizes = _sizes(tasks)
    gpu_seconds = sum(task.request.gpus * task.seconds for task in tasks)
    return _Team(max(gpu_seconds, 1), max(sizes), median_low(sizes), max(_peak(tasks), *sizes))


def _sizes(tasks: list[Task]) -> list[int]:
    """A group needs its GPUs together."""
    return [task.request.gpus_with_group for task in tasks if not task.stuck] or [1]


def _peak(tasks: list[Task]) -> int:
    return peak((task.arrives_at, task.arrives_at + task.seconds, task.request.gpus) for task in tasks)


def _divided(gpus: int, teams: dict[str, _Team], floors: dict[str, int]) -> dict[str, int]:
    """Finds the most GPUs for each GPU-second that fit. What rounding leaves goes to the largest remainders."""

    def parts(rate: float) -> dict[str, float]:
        return {name: min(max(rate * team.gpu_seconds, floors[name]), team.peak) for name, team in teams.items()}

    low, high = 0.0, max((team.peak / team.gpu_seconds for team in teams.values()), default=0)
    for _ in range(_BISECTIONS):
        rate = (low + high) / 2
        low, high = (rate, high) if sum(parts(rate).values()) <= gpus else (low, rate)
    exact = parts(low)
    whole = {name: math.floor(part) for name, part in exact.items()}
    short = sorted((name for name in teams if whole[name] < exact[name]), key=lambda name: whole[name] - exact[name])
    return whole | {name: whole[name] + 1 for name in short[: gpus - sum(whole.values())]}


def _pool(options: Options, gpus: int) -> Json:
    match = {"match": {"gpuModel": options.gpu_model}} if options.gpu_model else {}
    reclaim = {"reclaim": {"after": options.reclaim_after}} if options.reclaim_after else {}
    return _body(options.pool, {**match, "limit": gpus, **reclaim})


def _body(name: str, spec: Json) -> Json:
    return {"apiVersion": API_VERSION, "kind": "GpuQuota", "metadata": {"name": name}, "spec": spec}


def unique_names(texts: Iterable[str], taken: set[str]) -> Iterator[str]:
    """Names that Kubernetes takes, each unlike the others."""
    for text in texts:
        name = stem = re.sub("[^a-z0-9]+", "-", text.lower())[:200].strip("-") or "team"
        number = 1
        while name in taken:
            number += 1
            name = f"{stem}-{number}"
        taken.add(name)
        yield name


def yaml_of(bodies: Iterable[Json]) -> str:
    return "---\n".join("".join(_yaml_lines(body, "")) for body in bodies)


def _yaml_lines(fields: Json, indent: str) -> Iterator[str]:
    """PyYAML would leave a project such as `y` or `1e3` unquoted, which kubectl reads as a boolean or a number."""
    for key, value in fields.items():
        if isinstance(value, dict):
            yield f"{indent}{key}:\n"
            yield from _yaml_lines(value, f"{indent}  ")
        else:
            yield f"{indent}{key}: {value if key in ('apiVersion', 'kind') else _scalar(value)}\n"


def _scalar(value: str | int) -> str:
    quoted = json.dumps(value, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in quoted)
