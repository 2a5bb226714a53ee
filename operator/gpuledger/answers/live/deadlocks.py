"""Groups that have each started in part, and wait for the GPUs that the others hold."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from gpuledger.formats.wording import counted
from gpuledger.model import names
from gpuledger.model.engines import job
from gpuledger.model.pods.pod import Pod
from gpuledger.queue import Account, Entry, Queue

_NAMED = 5
_CURE = f"give their pods {names.GROUP} and {names.GROUP_SIZE}"


class _Unit(NamedTuple):
    namespace: str
    name: str
    is_group: bool
    """If not, they are the pods of one run of a kind that often needs them all."""


class Deadlocks:
    """For one moment."""

    def __init__(self, state: Queue, pods: dict[str, Pod]) -> None:
        self._state = state
        self._pods = pods
        self._found: dict[Account, dict[_Unit, int]] = {}

    def of(self, entry: Entry, accounts: Iterable[Account]) -> str | None:
        """For a waiting pod, given the accounts that have no room for it."""
        if not (own := self._unit_of(entry)):
            return None
        for account in accounts:
            if account not in self._found:
                self._found[account] = self._stuck_in(account)
            if own in (stuck := self._found[account]):
                return _told(stuck, account)
        return None

    def _unit_of(self, entry: Entry) -> _Unit | None:
        request, pod = entry.request, self._pods[entry.request.id]
        if name := entry.group.name if entry.group else request.charge and request.charge.group:
            return _Unit(request.namespace, name, True)
        if (member_of := pod.member_of) and member_of.source:
            answer = self._state.sizing.answers.get((request.namespace, member_of.source))
            return None if answer else _Unit(request.namespace, member_of.name, False)
        is_often_whole = pod.task.engine == "ray" or (pod.task.engine == "job" and job.INDEX in pod.annotations)
        return _Unit(request.namespace, f"{pod.task.engine}/{pod.task.run_id}", False) if is_often_whole else None

    @cached_property
    def _gpus(self) -> defaultdict[Account, tuple[Counter[_Unit], Counter[_Unit]]]:
        """Those that are held, and those that are waited for."""
        found: defaultdict[Account, tuple[Counter[_Unit], Counter[_Unit]]]
        found = defaultdict(lambda: (Counter(), Counter()))
        for entry in self._state.entries.values():
            if not (unit := self._unit_of(entry)):
                continue
            lacks = bool(entry.lane and (entry.lane.members or not unit.is_group))
            for account in entry.accounts if lacks or (entry.uses_gpus and not entry.request.is_leaving) else ():
                found[account][lacks][unit] += entry.request.gpus
        return found

    def _stuck_in(self, account: Account) -> dict[_Unit, int]:
        """With the GPUs that each holds. Empty if they could complete in turn, once all other pods have ended."""
        held, lacking = self._gpus[account]
        stalled, limit = {each: held[each] for each in lacking if held[each]}, self._state.balance(account).limit
        free = limit - sum(stalled.values())
        for each in sorted(stalled, key=lacking.__getitem__):
            if lacking[each] <= free:
                free += stalled.pop(each)
        return stalled if len(stalled) > 1 else {}


def _told(stuck: dict[_Unit, int], account: Account) -> str:
    who = [f'"{each.namespace}/{each.name[:100]}" holds {counted(gpus, "GPU")}' for each, gpus in sorted(stuck.items())]
    more = f", and {len(who) - _NAMED:,} more hold some" if len(who) > _NAMED else ""
    is_sure = all(each.is_group for each in stuck)
    opening = "This is a deadlock" if is_sure else "If the pods of each of these need each other, this is a deadlock"
    return (
        f'{opening}: {", ".join(who[:_NAMED])}{more} in GpuQuota "{account.quota}", and each waits for more than the '
        f"others leave. Delete one of them, or have the limit raised. To prevent it, {_CURE}, and where they differ in "
        f"size {names.GROUP_GPUS}."
    )
