"""The things that have a limit, and how much of each is taken."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

PROJECT_TEAM = "project/"
"""Before the project, in the name of those who are in a pool and in none of its members. No quota has a slash."""


class Account(NamedTuple):
    """A quota as a whole, or one holder's part of it.

    The parts are a user's or a project's allowance, and in a pool a team's guarantee and its unevictable GPUs.
    """

    quota: str
    scope: Literal["total", "user", "project", "team", "unevictable"] = "total"
    holder: str | None = None


Accounts = tuple[Account, ...]


class Line(NamedTuple):
    """Requests that are put in order among themselves before they meet any others."""

    team: Account | None = None
    fair: str | None = None
    """The quota whose users take turns by their use of it."""

    @property
    def pool(self) -> str | None:
        return self.team.quota if self.team else None


@dataclass(slots=True)
class Room:
    limit: int
    used: int
    booked: int
    """Kept for members of groups that have yet to come."""
    closed: bool = False
    """Its budget is spent."""
    unsettled: int = 0
    """The most that could be held by the started groups that have not booked all that they will need."""

    def with_used(self, gpus: int) -> "Room":
        return Room(self.limit, gpus, self.booked, self.closed, self.unsettled)


class Tally(dict[Account, int]):
    __slots__ = ()

    def __missing__(self, account: Account) -> int:
        return 0

    def add(self, accounts: Iterable[Account], amount: int) -> None:
        for account in accounts:
            if total := self.get(account, 0) + amount:
                self[account] = total
            else:
                self.pop(account, None)  # Users and projects come and go.


def team_of(pool: str, member: str | None, project: str) -> Account:
    """Requests that match no member borrow by project."""
    return Account(pool, "team", member or PROJECT_TEAM + project)


def member_of(team: Account) -> str | None:
    return None if (team.holder or "").startswith(PROJECT_TEAM) else team.holder


def team_name(team: Account) -> str:
    member = member_of(team)
    return f'team "{member}"' if member else f'project "{(team.holder or "").removeprefix(PROJECT_TEAM)[:100]}"'
