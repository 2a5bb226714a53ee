"""Decides who is released or evicted, and says why the others wait. Begin with scheduler.py.

Other packages use only the names below: `Queue`, and the records that it takes and gives.
"""

from gpuledger.model.operator_settings import DEFAULT_RESERVE_AFTER
from gpuledger.queue.actions import Recharge, Release
from gpuledger.queue.eviction.evictions import Evict
from gpuledger.queue.explain.explainer import Explainer, Prospect
from gpuledger.queue.explain.lineup import Claim, Spot
from gpuledger.queue.explain.standings import STUCK_SECONDS, QuotaStanding, TeamUse
from gpuledger.queue.groups.sizing import Lookup
from gpuledger.queue.lanes.lane import Entry
from gpuledger.queue.policy.verdict import LACK_OF_ROOM, Reason, Verdict, Wait
from gpuledger.queue.queue import Queue
from gpuledger.queue.quotas.accounts import PROJECT_TEAM, Account
from gpuledger.queue.quotas.nesting import MAX_DEPTH

__all__ = [
    "DEFAULT_RESERVE_AFTER", "LACK_OF_ROOM", "MAX_DEPTH", "PROJECT_TEAM", "STUCK_SECONDS", "Account", "Claim", "Entry",
    "Evict", "Explainer", "Lookup", "Prospect", "Queue", "QuotaStanding", "Reason", "Recharge", "Release", "Spot",
    "TeamUse", "Verdict", "Wait",
]  # fmt: skip
