"""The rests that keep background work to its share of the time, with the clock in the test's hands."""

import asyncio

import pytest

from gpuledger.controller.pace import Pace


@pytest.fixture
def rests(monkeypatch):
    seconds = []

    async def sleep(delay):
        seconds.append(delay)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    return seconds


def test_each_batch_is_followed_by_a_rest_for_its_own_work(rests):
    done = []
    pace = Pace(0.25, clock=lambda: len(done))

    async def work():
        async for uids in pace.batches(list("abcde"), 2):
            done.extend(uids)
            pace.owed += uids.count("c")

    asyncio.run(work())
    assert (done, rests) == (list("abcde"), [8, 9, 4])


def test_a_rest_between_rounds_is_the_longer_of_what_is_owed_and_the_least(rests):
    pace = Pace(0.25, clock=iter([0, 1]).__next__)
    with pace.working():
        pass
    for _ in range(2):
        asyncio.run(pace.rest(at_least=2))
    assert rests == [4, 2]
