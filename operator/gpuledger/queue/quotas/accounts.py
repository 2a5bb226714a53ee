"""The things that have a limit, and the lines in which requests wait for them."""

from typing import Literal, NamedTuple

PROJECT_TEAM = "project/"
"""Before the project, in the name of a team that is in a pool and is none of its members. No quota has a slash."""


class Account(NamedTuple):
    """A quota as a whole, a user's or project's allowance in it, or a team's guarantee or unevictable GPUs."""

    quota: str
    scope: Literal["total", "user", "project", "team", "unevictable"] = "total"
    holder: str | None = None

    @property
    def member(self) -> str | None:
        """Of a team: its own quota, if it has one."""
        return None if (self.holder or "").startswith(PROJECT_TEAM) else self.holder

    @property
    def team_name(self) -> str:
        project = (self.holder or "").removeprefix(PROJECT_TEAM)[:100]
        return f'team "{self.member}"' if self.member else f'project "{project}"'


Accounts = tuple[Account, ...]


class Line(NamedTuple):
    """Requests that are put in order among themselves before they meet any others."""

    team: Account | None = None
    fair: str | None = None
    """The FairShare quota whose users take turns by their use of it."""
    pool: str | None = None
    """The one at the top, above its team and any departments."""

    @property
    def takes_turns(self) -> bool:
        return bool(self.team or self.fair)
