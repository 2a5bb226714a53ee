"""The operator's Event for a bump or a manual release."""

import time
from types import SimpleNamespace

from gpuledger.controller.publish.announcements import Announcer
from gpuledger.model.pods.actions import Action


def test_what_is_recent_goes_by_the_api_servers_clock():
    at_the_server, view = time.time() - 86_400, SimpleNamespace(on_pod=[])
    announcer = Announcer(SimpleNamespace(clock=SimpleNamespace(now=lambda: at_the_server)), view)
    (see,) = view.on_pod
    for uid, at in (("new", at_the_server), ("old", at_the_server - 3600)):
        see(SimpleNamespace(uid=uid, namespace="a", actions=[Action(at, "bump", "admin", None)]), False)
    assert (announcer.writes.has("a", "new"), announcer.writes.has("a", "old")) == (True, False)
