"""Who is released next. Reads a board at one moment, and changes nothing."""

from collections import Counter
from functools import cached_property
from typing import NamedTuple

from gpuledger.model.charge import Booking, Charge
from gpuledger.model.pods import Pod
from gpuledger.queue.accounts import Account, limit_of, matches_pod
from gpuledger.queue.board import Board
from gpuledger.queue.lanes import Lane, Place


class Release(NamedTuple):
    pod: Pod
    charge: Charge


class Demand(NamedTuple):
    """What releasing a lane's first pod would take."""

    unbooked: int
    """GPUs that no booking covers yet. For the pod that opens a group's booking, those of its fellows too."""
    whole: int
    """The least limit under which it could ever start."""
    booking: Booking | None = None
    completes_group: bool = False


def next_release(board: Board, now: float) -> Release | None:
    """The first pod in order that may start. The caller books it, then asks again."""
    moment = Moment(board, now)
    lanes = [
        lane
        for totals, lanes in board.lanes.by_quotas.items()
        if all(board.used.get(total, 0) < moment.limit(total) for total in totals)
        for lane in lanes.values()
    ]
    for lane in sorted(lanes, key=Lane.first):
        if moment.leader(lane) is lane:
            demand = moment.demand(lane)
            if not moment.short(lane, demand) and not moment.kept_from(lane, demand):
                pod = board.entries[lane.first().uid].pod
                group = lane.need.group
                return Release(pod, charge_for(board, pod)._replace(group=group and group.name, booking=demand.booking))
    return None


def spent_charges(board: Board) -> list[Release]:
    """The charges to write on a full group's earlier members, so that they too show its booking as spent."""
    pods = [
        board.entries[uid].pod
        for group, uids in board.bookings.outdated.items()
        if not any(map(board.is_unconfirmed, board.bookings.members(group)))
        for uid in uids
    ]
    return [
        Release(pod, pod.charge._replace(booking=pod.charge.booking._replace(left=0)))
        for pod in pods
        if pod.charge and pod.charge.booking
    ]


def charge_for(board: Board, pod: Pod) -> Charge:
    project = board.project_of(pod)
    # Whatever model the pod asks for: the node that it lands on may bring it under such a quota.
    selected = (
        quota.name
        for quota in board.matcher.scoped(pod, project)
        if quota.match.selector and matches_pod(quota, pod, (quota.match.gpu_model or "",))
    )
    return Charge(project, pod.task.domain, pod.task.username, tuple(selected))


class Moment:
    """The room on a board at one time. Make a new one after any change to the board."""

    def __init__(self, board: Board, now: float) -> None:
        self.board = board
        self.now = now

    def limit(self, account: Account) -> int:
        return limit_of(account, self.board.quotas[account.quota]).gpus(self.board.cluster_gpus)

    @cached_property
    def booked(self) -> Counter[Account]:
        booked: Counter[Account] = Counter()
        for group in self.board.bookings.unspent:
            if booking := self.board.bookings.open(group, self.now):
                booked.update(dict.fromkeys(booking.accounts, booking.left))
        return booked

    def leader(self, lane: Lane) -> Lane:
        """The lane that decides for this one: a group that has not started waits for its first pod."""
        key = lane.need.group_key
        if key and not self.board.bookings.live_members(key):
            return min(self.board.lanes.by_group[key], key=Lane.first)
        return lane

    def demand(self, lane: Lane) -> Demand:
        gpus, group, key = lane.need.gpus, lane.need.group, lane.need.group_key
        if not (group and key):
            return Demand(gpus, gpus)
        live = self.board.bookings.live_members(key)
        completes = 0 < live < group.size
        if booking := self.board.bookings.open(key, self.now):
            if booking.accounts != lane.need.accounts:
                return Demand(gpus, gpus, None, completes)
            covered = min(gpus, booking.left)
            return Demand(gpus - covered, gpus, Booking(booking.id, booking.left - covered), completes)
        if live >= group.size:
            return Demand(gpus, gpus)
        missing = group.size - live
        return Demand(missing * gpus, group.size * gpus, Booking(lane.first().uid, (missing - 1) * gpus), completes)

    def short(self, lane: Lane, demand: Demand) -> list[Account]:
        """The accounts that lack room. Even a booked member never takes real use past a limit."""
        short = []
        for account in lane.need.enforced:
            free = self.limit(account) - self.board.used.get(account, 0)
            if lane.need.gpus > free or demand.unbooked > max(free - self.booked.get(account, 0), 0):
                short.append(account)
        return short

    def too_small(self, short: list[Account], demand: Demand) -> list[Account]:
        return [account for account in short if demand.whole > self.limit(account)]

    def kept_from(self, lane: Lane, demand: Demand) -> list[Account]:
        """The accounts whose free GPUs are kept for a larger pod ahead."""
        if demand.completes_group or not demand.unbooked:
            return []  # The large pod may be waiting for the very GPUs that this group holds.
        first = lane.first()
        return [account for account in lane.need.enforced if self.reservations.get(account, first) < first]

    @cached_property
    def reservations(self) -> dict[Account, Place]:
        """For each account, the first pod that has waited long enough to have freed GPUs kept for it."""
        reservations: dict[Account, Place] = {}
        for lane in self.board.lanes.large:
            first = lane.first()
            if self.now - first.created_at < self.board.reserve_after or self.leader(lane) is not lane:
                continue
            demand = self.demand(lane)
            short = self.short(lane, demand)
            if not self.too_small(short, demand):
                # While its own allowance is used up, GPUs kept in the quota as a whole would only stand idle.
                for account in [each for each in short if each.scope != "total"] or short:
                    reservations[account] = min(first, reservations.get(account, first))
        return reservations
