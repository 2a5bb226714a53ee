"""`gpuledger stand-down`."""

import asyncio
from typing import Annotated

import typer

from gpuledger.admin.by_hand import signature_for
from gpuledger.admin.stand_down import stop_gating, stop_operator
from gpuledger.answers.live.targets import Wanted
from gpuledger.cli.common.held_pods import release_all
from gpuledger.cli.common.output import note
from gpuledger.errors import UserError
from gpuledger.kube.api import Api
from gpuledger.kube.credentials import Credentials

REASON = "gpuledger is being uninstalled"


def stand_down(
    yes: Annotated[bool, typer.Option("--yes", help="Do it. Every held pod starts, whatever its quota says.")] = False,
) -> None:
    """Stop the operator, remove its webhook, and release every held pod. It is the first step of an uninstall."""
    if not yes:
        raise UserError("This stops the operator and starts every held pod, whatever its quota says. Pass --yes.")
    asyncio.run(_stand_down())


async def _stand_down() -> None:
    async with Api(Credentials()) as api:
        signature = await signature_for(api, REASON)
        try:
            await stop_operator(api)
            print("The operator has stopped.", flush=True)
        except UserError as error:  # To give up now would leave a webhook that nobody answers.
            note(f"{error} Going on.")
        await stop_gating(api)
        print("New pods get no gate.", flush=True)
        await release_all(api, Wanted(), signature)
