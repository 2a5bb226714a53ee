"""The options that say how to reach Prometheus."""

import os
from pathlib import Path
from typing import Annotated

import typer

from gpuledger.cli.common.options import setting
from gpuledger.errors import UserError
from gpuledger.prometheus.access import Access
from gpuledger.prometheus.matchers import read_matchers

_MATCHER_VARIABLE, _HEADER_VARIABLE = "GPULEDGER_PROMETHEUS_MATCHER", "GPULEDGER_PROMETHEUS_HEADER"


def _unsplit(texts: list[str] | None, variable: str) -> list[str]:
    """Typer splits a variable at its spaces, even between quotes."""
    whole = os.environ.get(variable, "")
    return [whole] if texts and list(texts) == whole.split() else list(texts or ())


def _matchers(texts: list[str] | None) -> list[str]:
    return list(read_matchers(_unsplit(texts, _MATCHER_VARIABLE)))


def _headers(texts: list[str] | None) -> list[str]:
    return [line for text in _unsplit(texts, _HEADER_VARIABLE) for line in text.splitlines() if line.strip()]


Url = Annotated[str | None, setting("PROMETHEUS_URL", "Where to read GPU use.", metavar="URL")]
Matchers = Annotated[
    list[str] | None,
    typer.Option(
        "--prometheus-matcher",
        envvar=_MATCHER_VARIABLE,
        metavar="MATCHER",
        callback=_matchers,
        help='Read only the series that match, as cluster="east".',
    ),
]
TokenFile = Annotated[
    Path | None, setting("PROMETHEUS_TOKEN_FILE", "Holds a bearer token. It is read for each query, so it may rotate.")
]
Headers = Annotated[
    list[str] | None,
    typer.Option(
        "--prometheus-header",
        envvar=_HEADER_VARIABLE,
        metavar="NAME:VALUE",
        callback=_headers,
        help="Sent with each query, such as X-Scope-OrgID:team-a.",
    ),
]
CaFile = Annotated[Path | None, setting("PROMETHEUS_CA_FILE", "The CA that signed its certificate.")]


def access_of(
    url: str | None, matchers: Matchers, token_file: Path | None, headers: Headers, ca_file: Path | None
) -> Access | None:
    if not url and (token_file or headers or ca_file):
        raise UserError("A token, a header or a CA for Prometheus needs --prometheus-url too.")
    return Access(url, tuple(matchers or ()), token_file, tuple(headers or ()), ca_file) if url else None
