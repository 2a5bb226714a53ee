"""Every test here runs the queue as it was beside the queue as it is, and fails where the two differ."""

import pytest

from gpuledger.queue import Queue
from tests.queue import world
from tests.queue.before.explain import Explainer
from tests.queue.before.lineup import line_up
from tests.queue.before.standings import standings
from tests.queue.before.state import QueueState
from tests.queue.before.step import step

INPUTS = ("set_quota", "set_namespace", "set_node", "set_size", "put", "remove", "advance", "restore")


class Both(Queue):
    def __init__(self, **options):
        super().__init__(**options)
        old = self._old = QueueState(**options)
        self._put, self._advance = self.put, self.advance
        for name in INPUTS:
            setattr(self, name, _both(getattr(self, name), getattr(old, name)))
        for name in ("set_idle", "note_refusal"):
            setattr(self, name, _both(getattr(self, name), getattr(old.evidence, name)))

    def step(self, now, *, evict=True):
        self._old.sizing.awaits_answers = self.sizing.awaits_answers
        before, action = step(self._old, now, evict=evict), super().step(now, evict=evict)
        assert type(before).__name__ == type(action).__name__, (before, action)
        if action:
            assert tuple(action) == (before if isinstance(before, tuple) else (before.request, before.charge))
        else:
            self._compare_explanations()
        return action

    def _compare_explanations(self):
        old, new = Explainer(self._old), self.explain()
        for uid in self.entries:
            told = [(w.reason, w.account, new.message(uid, w), w.kept_for) for w in new.verdict(uid).lasting]
            assert told == old.waits_of(uid)
        assert new.line_up() == line_up(self._old)
        shown = new.standings()
        for name, standing in standings(self._old).items():
            for key, value in standing._asdict().items():
                assert getattr(shown[name], key) == (pytest.approx(value) if isinstance(value, float) else value), key

    def save(self, quota):
        self._old.memory.save(quota, self.now)
        return super().save(quota)


def _both(new, old):
    def call(*arguments, **options):
        old(*arguments, **options)
        new(*arguments, **options)

    return call


@pytest.fixture(autouse=True, scope="package")
def _side_by_side():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(world, "Queue", Both)
        yield
