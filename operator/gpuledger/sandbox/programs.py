"""Installs programs from conda-forge into a cache, with no conda on the machine."""

import asyncio
import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import rattler

from gpuledger.errors import UserError

KUBERNETES = ("etcd=3.4.16", "kubernetes-server=1.34.3", "kubernetes-client=1.34.3")
POSTGRES = ("postgresql=18.6",)

CACHE_VARIABLE = "GPULEDGER_SANDBOX_CACHE"


def cache_directory() -> Path:
    if chosen := os.environ.get(CACHE_VARIABLE):
        return Path(chosen).expanduser().resolve()
    if os.geteuid() == 0:
        return Path("/var/cache/gpuledger")  # Postgres then runs as `nobody`, who cannot enter root's home.
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuledger"


def install(specs: Sequence[str]) -> Path:
    """Returns the `bin` directory that holds these packages, as in `install(["prometheus=3"]) / "promtool"`.

    Only the first call for a set of specs needs the network. Several processes may call it at once.
    """
    digest = hashlib.sha256(" ".join(sorted(specs)).encode()).hexdigest()[:12]
    prefix = cache_directory() / digest
    if not (prefix / ".complete").exists():
        umask = os.umask(0o022)
        try:
            _install_once(specs, prefix)
        except Exception as error:  # Rattler's errors share no base class.
            cause = " ".join(str(error).split())
            raise UserError(
                f"Cannot install {', '.join(specs)} from conda-forge into {prefix.parent}: {cause}. "
                f"Check the network, or set {CACHE_VARIABLE} to a directory with 1 GB free."
            ) from None
        finally:
            os.umask(umask)
    return prefix / "bin"


def _install_once(specs: Sequence[str], prefix: Path) -> None:
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (prefix / ".complete").exists():
            return
        shutil.rmtree(prefix, ignore_errors=True)  # What an interrupted install left.
        print(f"Installing {', '.join(specs)} into {prefix.parent} (first time only)", file=sys.stderr)
        asyncio.run(_solve_and_link(specs, prefix))
        (prefix / ".complete").write_text("\n".join(specs) + "\n")


async def _solve_and_link(specs: Sequence[str], prefix: Path) -> None:
    gateway = rattler.Gateway(cache_dir=prefix.parent / "index", show_progress=True)
    records = await rattler.solve(
        ["conda-forge"], specs, gateway=gateway, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, cache_dir=prefix.parent / "packages", execute_link_scripts=False)
