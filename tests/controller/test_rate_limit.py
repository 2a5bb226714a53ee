"""The rate limit's minute, with the clock in the test's hands."""

from gpuledger.controller.evict.evicted import Evicted


def test_no_minute_has_more_than_the_limit_but_for_a_larger_group_alone():
    now = 0
    evicted = Evicted(None, lambda: now, per_minute=3)
    assert evicted.rate_allows(100)
    evicted.count("a")
    now = 30
    evicted.count("b")
    assert [evicted.rate_allows(pods) for pods in (1, 2, 100)] == [True, False, False]
    now = 61
    assert [evicted.rate_allows(pods) for pods in (2, 3, 100)] == [True, False, False]
    now = 91
    assert evicted.rate_allows(100)
