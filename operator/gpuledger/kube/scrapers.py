"""Asks Kubernetes whether a scraper may see the series that name people and runs."""

import asyncio
import hashlib
import logging
import time

from gpuledger.kube.api import Api, ApiError

log = logging.getLogger(__name__)

TRUSTED_SECONDS = 60
_OUTAGE_SECONDS = 600
"""While the API server cannot be asked, a scraper that it allowed stays so for this long."""
_REVIEW_SECONDS = 2
_REVIEWS_AT_ONCE = 4


class Scrapers:
    """The right is `get` on the URL /metrics, as for Kubernetes' own components."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._allowed_at: dict[bytes, float] = {}
        self._reviews = asyncio.Semaphore(_REVIEWS_AT_ONCE)

    async def allow(self, authorization: str) -> bool:
        """Takes the header. Whoever sends made-up tokens fills no memory, and keeps only a few requests going."""
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer" or not token or not token.isascii():
            return False
        key, now = hashlib.sha256(token.encode()).digest(), time.monotonic()
        self._allowed_at = {each: at for each, at in self._allowed_at.items() if now - at < _OUTAGE_SECONDS}
        is_recent = key in self._allowed_at and now - self._allowed_at[key] < TRUSTED_SECONDS
        if not is_recent and not self._reviews.locked():
            try:
                async with self._reviews:
                    if await self._review(token):
                        self._allowed_at[key] = now
                    else:
                        self._allowed_at.pop(key, None)
            except ApiError as error:
                log.warning("A scraper's token cannot be checked: %s", error)
        return key in self._allowed_at

    async def _review(self, token: str) -> bool:
        path = "/apis/authentication.k8s.io/v1/tokenreviews"
        who = (await self._api.request("POST", path, {"spec": {"token": token}}, timeout=_REVIEW_SECONDS))["status"]
        if not who.get("authenticated"):
            return False
        user = who["user"]
        question = {key: user.get(key) for key in ("uid", "groups", "extra")} | {
            "user": user["username"],
            "nonResourceAttributes": {"path": "/metrics", "verb": "get"},
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        answer = await self._api.request("POST", path, {"spec": question}, timeout=_REVIEW_SECONDS)
        return bool(answer["status"]["allowed"])
