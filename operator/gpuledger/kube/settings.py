"""Reads the operator's settings, so that a command or the site answers by the same rules."""

import logging

from gpuledger.kube.api import Api, ApiError
from gpuledger.kube.lease import LEASE
from gpuledger.model.operator_settings import OperatorSettings, settings_on

log = logging.getLogger(__name__)


async def read_settings(api: Api) -> OperatorSettings:
    try:
        return settings_on(await api.find(LEASE) or {})
    except ApiError as error:
        if error.status != 403:
            raise
    log.warning("Assuming the operator's default flags: you lack the Role gpuledger-settings-reader.")
    return OperatorSettings()
