"""Random groups whose members differ, come in stages, fail and are replaced. If each fits alone, all finish."""

from dataclasses import dataclass, field
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from gpuledger.model.groups.group import Group
from gpuledger.model.pods.controllers import Controller
from gpuledger.queue import Release
from tests.queue.world import World
from tests.support.leaks import items_in

JOB = Controller("Job", "any")
STAGES = st.lists(st.lists(st.sampled_from([1, 1, 2, 4, 8]), min_size=1, max_size=2), min_size=1, max_size=3)
HEAD_FIRST = st.sampled_from([[[1], [8]], [[1], [4, 4]], [[2], [4], [2]], [[8], [1]]])
SHAPES = st.one_of(HEAD_FIRST, STAGES.filter(lambda each: sum(map(len, each)) > 1))
GROUPS = st.lists(st.tuples(SHAPES, st.booleans()), min_size=2, max_size=4)
SETUPS = st.sampled_from(["cap", "allowance", "fair", "pool"])


@dataclass
class Gang:
    """Each stage is created once the earlier ones run. No member can succeed until all have run at once."""

    group: Group
    project: str
    stages: list[list[int]]
    to_create: list[int] = field(default_factory=list)
    pods: list[str] = field(default_factory=list)
    has_met: bool = False

    @property
    def is_done(self):
        return not (self.stages or self.to_create or self.pods)


class Play:
    def __init__(self, groups, spare, setup, random):
        self.world, self.random, self.gangs, self.limit = World([1000]), random, [], 0
        for index, (stages, is_declared) in enumerate(groups):
            sizes = [gpus for stage in stages for gpus in stage]
            self.limit = max(self.limit, sum(sizes) + spare)
            group = Group(f"g{index}", len(sizes), sum(sizes) if is_declared else 0)
            self.gangs.append(Gang(group, "ab"[index % 2], list(stages)))
        spec = {"allowance": {"perUserLimit": self.limit}, "fair": {"order": "FairShare"}}.get(setup, {})
        self.world.quota("main", 100 if setup == "allowance" else self.limit, **spec)
        for team in "ab" if setup == "pool" else ():
            self.world.team(team, self.limit // 3)
        self.world.before_action = self.check

    def check(self, action):
        assert not isinstance(action, Release) or self.world.used() + action.request.gpus <= self.limit

    def create(self, gang, gpus):
        gang.pods.append(self.world.add(gang.project, gpus, group=gang.group, controller=JOB))

    def end(self, gang, name, outcome):
        gang.pods.remove(name)
        self.world.change(name, stage="ended", outcome=outcome)

    def running(self, gang):
        return [name for name in gang.pods if not self.world.pods[name].is_gated]

    def go_on(self, gang):
        running = self.running(gang)
        if gang.to_create:
            self.create(gang, gang.to_create.pop(0))
        elif len(running) == len(gang.pods) and gang.stages:
            gang.to_create = list(gang.stages.pop(0))
        elif running and (gang.has_met or len(running) == len(gang.pods)):
            gang.has_met = True
            self.end(gang, self.random.choice(running), "succeeded")

    def disturb(self, gang):
        """A member fails or is deleted, and its replacement comes before or soon after it has gone."""
        if not (running := self.running(gang)):
            return
        name, how = self.random.choice(running), self.random.choice(["failed", "drained", "removed"])
        gpus = self.world.pods[name].gpus
        if how == "failed":
            self.end(gang, name, "failed")
        else:
            gang.pods.remove(name)
            if how == "drained":
                self.world.change(name, deletion_deadline=self.world.now + 30)
                self.create(gang, gpus)
                self.world.wait(1)
            self.world.delete(name)
        self.world.wait(1)
        if how != "drained":
            self.create(gang, gpus)

    def run(self, disturbances):
        for _ in range(200):
            if not (left := [gang for gang in self.gangs if not gang.is_done]):
                break
            gang, dice = self.random.choice(left), self.random.random()
            if dice < 0.2 and disturbances:
                disturbances -= 1
                self.disturb(gang)
            elif dice < 0.25:
                self.world.add(self.random.choice("ab"), self.random.choice([1, 2]), lasts=3)
            elif dice < 0.28:
                self.world.restart()
            else:
                self.go_on(gang)
            self.world.wait(1)
        for _ in range(100):  # A rare order of events may need more turns, or a vacancy to run out.
            for gang in self.gangs:
                self.go_on(gang)
            self.world.wait(3)
            if all(gang.is_done for gang in self.gangs):
                return


@settings(max_examples=60)
@given(GROUPS, st.sampled_from([0, 0, 1, 4]), SETUPS, st.integers(0, 4), st.integers(0, 10_000).map(Random))
def test_if_each_group_fits_alone_all_finish(groups, spare, setup, disturbances, random):
    play = Play(groups, spare, setup, random)
    play.run(disturbances)
    assert [gang for gang in play.gangs if not gang.is_done] == []

    world = play.world
    world.delete(*list(world.pods))
    for name in list(world.quotas):
        world.delete_quota(name)
    world.queue.set_node("n0", None)
    assert items_in(world.queue) == {}
