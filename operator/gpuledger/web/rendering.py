"""Fills the templates. Every value is escaped, and links are relative, so the site works under a proxy's prefix."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from gpuledger.answers.causes import cause_of, explained
from gpuledger.answers.cost.keys import label_of
from gpuledger.answers.cost.waste import LOW_GPU_PERCENT
from gpuledger.formats import wording
from gpuledger.formats.periods import Period
from gpuledger.web.parameters import PERIOD, STATES, label_of_field

UNKNOWN = "\N{EN DASH}"
_WORDING = ("span", "since", "when", "when_exactly", "amount", "change", "percent", "user", "counted")


def link(path: str, query: Mapping[str, object] | None = None, /, **changes: object) -> str:
    """A change to None drops that parameter."""
    values = {name: value for name, value in {**(query or {}), **changes}.items() if value not in (None, "")}
    return f"{path}?{urlencode(values, safe=':', errors='replace')}" if values else path


def render(template: str, context: Mapping[str, Any]) -> str:
    return _TEMPLATES.get_template(template).render(context)


def _shown(value: object) -> object:
    """Direction marks in a label would reorder the text round it."""
    if value is None:
        return UNKNOWN
    return wording.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _prose(text: str) -> Markup:
    """A message written for a terminal, with its `commands` as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(wording.printable(text)))))


def _fixed_dates(period: Period, month: str | None = None) -> dict[str, str | None]:
    """The changes to an address after which it shows this period for good."""
    times = {} if month else {name: f"{at:%Y-%m-%dT%H:%M:%SZ}" for name, at in period._asdict().items()}
    return {**dict.fromkeys(PERIOD), "month": month, **times}


def _key_title(key: str) -> str:
    return label_of(key) or key.replace("-", " ").capitalize().replace("Gpu", "GPU")


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_shown,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"link": link, "cause_of": cause_of, "explained": explained, "LOW_GPU_PERCENT": LOW_GPU_PERCENT}
_TEMPLATES.globals |= {"STATES": STATES, "label_of_field": label_of_field, "fixed_dates": _fixed_dates}
_TEMPLATES.tests["a_date"] = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}").fullmatch
_TEMPLATES.filters |= {
    **{name: getattr(wording, name) for name in _WORDING},
    "count": lambda number: None if number is None else f"{number:,}",
    "key_title": _key_title,
    "prose": _prose,
}
