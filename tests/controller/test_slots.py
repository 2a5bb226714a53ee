"""The slots that share the operator's writes among namespaces."""

import asyncio

import pytest
import uvloop

from gpuledger.controller import slots


def test_a_slow_write_gives_its_shared_slot_back_once(monkeypatch):
    async def story():
        one = slots.Slots(1, each_namespace=1)
        monkeypatch.setattr(slots, "PATIENCE_SECONDS", 0)
        async with asyncio.timeout(20), one.take("slow"), one.take("other"):
            pass
        monkeypatch.setattr(slots, "PATIENCE_SECONDS", 3600)
        async with one.take("first"):
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0.05), one.take("second"):
                    pass

    uvloop.run(story())
