"""Reads the operator's settings, so that a command or the site answers by the same rules."""

import logging

from gpuledger.kube.api import Api, ignoring
from gpuledger.kube.lease import LEASE
from gpuledger.model.operator_settings import OperatorSettings, settings_on

log = logging.getLogger(__name__)


async def read_settings(api: Api) -> OperatorSettings:
    with ignoring(403):
        return settings_on(await api.find(LEASE) or {})
    log.warning("Assuming the operator's default flags: you lack the Role gpuledger-settings-reader.")
    return OperatorSettings()
