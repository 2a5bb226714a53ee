"""Waiting on conditions instead of sleeping."""

import time

TIMEOUT = 60
_ANYTHING_TRUE = object()


def eventually(probe, equals=_ANYTHING_TRUE, *, timeout=TIMEOUT, interval=0.1, ignoring=()):
    """Calls `probe` until it gives something true, or else what `equals` says, and returns that.

    A failed `assert` inside it counts as "not yet", as do the exception types in `ignoring`.

        eventually(lambda: cluster.pod("a")["status"]["phase"], "Running")
    """
    __tracebackhide__ = True
    began = time.monotonic()
    while True:
        cause, asked_at = None, time.monotonic()
        try:
            seen = probe()
            if seen if equals is _ANYTHING_TRUE else seen == equals:
                return seen
        except (AssertionError, *ignoring) as error:
            seen = cause = error
        if (waited := time.monotonic() - began) > timeout:
            wanted = "something true" if equals is _ANYTHING_TRUE else repr(equals)
            raise AssertionError(f"waited {timeout} s for {wanted}, and last saw {seen!r}") from cause
        # Probes take CPU from what they wait for, so a long wait or a costly probe asks less often.
        cost = time.monotonic() - asked_at
        time.sleep(max(interval, min(waited / 10 + 3 * cost, 0.3)))


def consistently(probe, equals=_ANYTHING_TRUE, *, seconds=1.0, interval=0.1):
    """Fails if `probe` stops giving something true, or what `equals` says, within `seconds`."""
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        seen = probe()
        assert seen if equals is _ANYTHING_TRUE else seen == equals, f"changed to {seen!r}"
        time.sleep(interval)
