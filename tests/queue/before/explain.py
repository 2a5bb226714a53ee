"""Why a request waits."""

import re
from typing import Literal, NamedTuple

from gpuledger.model import names
from tests.queue.before.accounts import Account, Room, team_name
from tests.queue.before.fit import Demand, could_fit, fits
from tests.queue.before.lanes import Lane
from tests.queue.before.order import Place
from tests.queue.before.reserve import Reservations
from tests.queue.before.rollouts import self_block
from tests.queue.before.state import QueueState
from tests.queue.before.turns import Turn, Turns

Reason = Literal[
    "too-large",
    "budget",
    "full",
    "user-limit",
    "project-limit",
    "unevictable-limit",
    "reserved",
    "guarantee",
    "crowded-out",
    "eviction-refused",
    "other-gate",
    "claim",
    "refused",
]

_LACKING: dict[str, Reason] = {
    "total": "full",
    "user": "user-limit",
    "project": "project-limit",
    "unevictable": "unevictable-limit",
}
_WITHIN = r'Waiting for \d+ GPUs?( for group ".*" of \d+ pods)? within the '
_REASON_BY_OPENING: dict[str, Reason] = {
    re.escape(names.REFUSED): "refused",
    names.AWAITS_CLAIM: "claim",
    "Needs ": "too-large",
    "Waiting for the scheduling gate ": "other-gate",
    "Waiting for the next (week|month)": "budget",
    _WITHIN + "per-user ": "user-limit",
    _WITHIN + "per-project ": "project-limit",
    _WITHIN + "guarantee ": "unevictable-limit",
    "Waiting for ": "full",
}


class Wait(NamedTuple):
    reason: Reason
    account: Account | None
    message: str
    """Shown on the pod. It holds no position, turn or live count, or each release would rewrite every waiting pod."""
    kept_for: Place | None = None
    """The request for which the account's free GPUs are kept."""

    @property
    def in_line(self) -> bool:
        """Whether time alone will bring its turn."""
        return self.account is not None and self.reason != "too-large"


class Explainer:
    """For one moment. Make a new one after any change to the state."""

    def __init__(self, state: QueueState) -> None:
        self._state = state
        self.reservations = Reservations(state)
        self._turns: dict[str, Turn | None] = {}
        self._of_lane: dict[Lane, list[Wait]] = {}

    def waits_of(self, request_id: str) -> list[Wait]:
        """Every true reason, the most telling first. Empty if it may start, is not held, or is being sized."""
        if not (entry := self._state.entries.get(request_id)):
            return []
        request = entry.request
        if request.stage == "claim" and request.obstacle and request.obstacle.startswith(names.AWAITS_CLAIM):
            return [Wait("claim", None, request.obstacle)]
        if request.stage == "other-gate":
            message = f"Waiting for the scheduling gate {request.obstacle}; then it asks for {_gpus(request.gpus)}."
            return [Wait("other-gate", None, message)]
        if request.stage == "refused":
            return [Wait("refused", None, f"{names.REFUSED} {request.obstacle}")]
        if entry.lane and entry.lane not in self._of_lane:
            self._of_lane[entry.lane] = self._waits_of_lane(entry.lane.deciding)
        return self._of_lane[entry.lane] if entry.lane else []

    def turn_in(self, pool: str) -> Turn | None:
        """Who gets the pool's next GPUs."""
        if pool not in self._turns:
            self._turns[pool] = Turns(self.reservations, pool).next()
        return self._turns[pool]

    def _waits_of_lane(self, lane: Lane) -> list[Wait]:
        if lane.need.is_gathering:  # For a moment only, which is not worth a write to the pod.
            return []
        demand = lane.demand
        rooms = {account: self._state.room(account) for account in lane.need.enforced}
        group = lane.need.group
        whose = f' for group "{group.name[:100]}" of {lane.size} pods' if group and demand.whole > demand.gpus else ""
        asked = _gpus(demand.whole) + whose
        if hopeless := [(account, room) for account, room in rooms.items() if not could_fit(demand, room)]:
            lasting = (self._hopeless(account, room, demand, asked) for account, room in hopeless)
            return sorted(lasting, key=lambda wait: wait.reason != "too-large")

        full = [account for account, room in rooms.items() if not fits(demand, room)]
        rollout = self_block(self._state, lane, full)

        def wait(reason: Reason, account: Account, kept_for: Place | None = None) -> Wait:
            # One text for all the ways in which an account has no room for it, since they alternate.
            message = f"Waiting for {asked} within {self._limit(account)}."
            return Wait(reason, account, f"{message} {rollout}" if rollout else message, kept_for)

        # A team's own limit tells more than its pool's, which may lend it nothing anyway.
        full.sort(key=lambda account: (account in lane.need.shared, account.scope != "total"))
        waits = [wait(self._lacking(account, lane, demand), account) for account in full]
        kept = self.reservations.kept_from(lane, demand)
        waits += [wait("reserved", account, keeper) for account, keeper in kept.items() if account not in full]
        if (
            (team := lane.need.line.team)
            and Account(team.quota) not in full
            and (why := self._out_of_turn(team, demand))
        ):
            waits.append(wait(why[0], Account(team.quota), why[1]))
        return waits

    def _lacking(self, account: Account, lane: Lane, demand: Demand) -> Reason:
        team = lane.need.line.team
        if team and account == Account(team.quota) and demand.yields:
            if team in self.reservations.barred and not fits(demand, self._state.room(team)):
                return "eviction-refused"
            if not self.reservations.fits_beside_guarantees(team, demand):
                return "crowded-out"
        return _LACKING[account.scope]

    def _out_of_turn(self, team: Account, demand: Demand) -> tuple[Reason, Place | None] | None:
        if not demand.yields:
            return None
        if team in self.reservations.barred and not fits(demand, self._state.room(team)):
            return "eviction-refused", None
        turn = self.turn_in(team.quota)
        return ("guarantee" if turn.guaranteed else "reserved", turn.place) if turn and not turn.lane else None

    def _hopeless(self, account: Account, room: Room, demand: Demand, asked: str) -> Wait:
        if demand.whole <= room.limit and (budget := self._state.quotas[account.quota].budget):
            spent = f'the budget of {budget.gpu_hours:,.10g} GPU-hours in GpuQuota "{account.quota}" is spent'
            return Wait("budget", account, f"Waiting for the next {budget.per} (UTC), since {spent}.")
        return Wait(
            "too-large", account, f"Needs {asked}, which exceeds {self._limit(account)}. It waits until that is raised."
        )

    def _limit(self, account: Account) -> str:
        if account.scope == "unevictable":
            guarantee = f"the guarantee of {self._state.room(account).limit} for {team_name(account)}"
            return f'{guarantee} in GpuQuota "{account.quota}", which bounds pods with {names.EVICTABLE}=false'
        amount = self._state.rules.limit_of(account)
        if account.scope == "total":
            return f'the limit of {amount} in GpuQuota "{account.quota}"'
        holder = f'{account.scope} "{account.holder[:100]}"' if account.holder else "pods with no known user"
        return f'the per-{account.scope} limit of {amount} for {holder} in GpuQuota "{account.quota}"'


def reason_in(message: str) -> Reason | None:
    """From what a pod shows. Kept GPUs read as `full` or as a limit there."""
    return next((reason for opening, reason in _REASON_BY_OPENING.items() if re.match(opening, message)), None)


def _gpus(count: int) -> str:
    return "1 GPU" if count == 1 else f"{count} GPUs"
