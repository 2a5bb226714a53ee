"""Tells the vacancies when a pod of a service or a group goes, and when its replacement is released."""

from gpuledger.model.requests import GroupKey, Request
from tests.queue.before.accounts import Accounts
from tests.queue.before.promises import Promises
from tests.queue.before.tallies import Entry


def note_turnover(
    promises: Promises, key: GroupKey, seat: Accounts, old: Entry | None, new: Entry | None, now: float
) -> None:
    """For one request of `key`, as it was counted and as it is now."""
    vacancies, was_holding = promises.vacancies, bool(old and old.holding)
    if new and new.holding:
        request = new.request
        if request.deletion_deadline is not None and not request.eviction:
            vacancies.note_leaving(key, seat, request)
        elif old and old.request.held:
            booking = request.charge and request.charge.booking
            newly_booked = booking.left - promises.booked_by(key) if booking else 0
            vacancies.fill(key, seat, request.id, request.gpus + newly_booked)
    elif was_holding and new and new.request.held:
        vacancies.unfill(key, new.request.id)
    elif was_holding and old:
        last = new.request if new else old.request
        # The replacement of a pod that we evicted would undo the eviction.
        is_replaced = not (last.eviction or old.request.eviction) and _is_expected_back(last)
        if is_replaced:
            vacancies.note_leaving(key, seat, old.request)
        vacancies.note_gone(key, old.request, now, is_replaced=is_replaced)


def _is_expected_back(request: Request) -> bool:
    """Engines retry pods that have no controller too, but not those that someone has removed by force."""
    if request.stage == "ended" and request.outcome:
        return request.outcome == "failed"
    return request.deletion_deadline is not None or bool(request.controller)
