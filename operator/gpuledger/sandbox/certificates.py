"""Throwaway certificate authorities for the control plane."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import trustme

from gpuledger.sandbox.processes import LOOPBACK, Workspace


@dataclass(frozen=True)
class KeyPair:
    certificate: Path
    key: Path


class Authority:
    def __init__(self, workspace: Workspace, name: str) -> None:
        self._workspace = workspace
        self._ca = trustme.CA(path_length=0, organization_name=name)
        self.certificate = self._saved(self._ca.cert_pem, "crt")

    def issue(self, name: str, groups: Sequence[str] = (), addresses: Sequence[str] = ()) -> KeyPair:
        """A certificate that serves on loopback and `addresses`, and names a user and one group to the API server."""
        (group,) = groups or ["sandbox"]
        leaf = self._ca.issue_cert(LOOPBACK, "localhost", *addresses, common_name=name, organization_name=group)
        return KeyPair(self._saved(leaf.cert_chain_pems[0], "crt"), self._saved(leaf.private_key_pem, "key"))

    def _saved(self, pem: trustme.Blob, suffix: str) -> Path:
        return self._workspace.write(f"{secrets.token_hex(8)}.{suffix}", pem.bytes().decode())
