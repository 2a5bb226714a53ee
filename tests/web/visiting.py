"""Starts `gpuledger ui`, and reads its pages over plain HTTP."""

import re
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from html.parser import HTMLParser
from urllib.parse import urljoin
from xml.etree.ElementTree import TreeBuilder

import urllib3

from gpuledger.ledger.database import Database
from gpuledger.ledger.schema import migrate
from gpuledger.sandbox.processes import Workspace, environment_without
from tests.answers.history import MONDAY, History
from tests.support.forks import PROGRAM, Forked

HOSTILE = "<img src=x onerror=alert(1)>\"'&amp;{{7*7}}"


class Site:
    def __init__(self, url):
        self.url = url

    def get(self, path="", headers=None, **query):
        return urllib3.request("GET", urljoin(self.url, path), fields=query, headers=headers, timeout=90, retries=False)

    def page(self, path="", status=200, **query):
        response = self.get(path, **query)
        assert response.status == status, response.data.decode()
        assert not re.search(r"\bNone\b", response.data.decode()), "an unknown value leaked as Python spells it"
        return Page(response.data.decode())


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self._builder = TreeBuilder()
        self.feed(html)
        self.root = self._builder.close()

    def handle_starttag(self, tag, attributes):
        self._builder.start(tag, dict(attributes))
        if tag in ("meta", "link", "img", "input"):
            self._builder.end(tag)

    def handle_endtag(self, tag):
        assert self._builder.end(tag).tag == tag

    def handle_data(self, data):
        self._builder.data(data)

    def all(self, path):
        return self.root.findall(f".//{path}")

    def texts(self, path):
        return [text_of(element) for element in self.all(path)]

    @property
    def missing(self):
        return " ".join(self.texts("p[@class='missing']"))

    def table(self, section):
        """Its rows, each by the columns' titles."""
        titles, *rows = [[text_of(cell) for cell in row] for row in self.all(f"*[@id='{section}']//tr")] or [[]]
        return [dict(zip(titles, row, strict=False)) for row in rows]

    def link(self, text):
        return next(each.get("href") for each in self.all("a") if text_of(each) == text)


def text_of(element):
    return " ".join("".join(element.itertext()).split())


def environment(**variables):
    """With no cluster unless one is given, whatever this machine has."""
    return environment_without("GPULEDGER_", "KUBE", "PG") | {"KUBECONFIG": "/nonexistent"} | variables


@contextmanager
def serving(*flags, **variables):
    with Workspace() as workspace:
        command = [*PROGRAM, "ui", "--port=0", *flags]
        process = workspace.adopt(Forked(command, workspace.directory / "ui.log", env=environment(**variables)))
        process.wait_until(lambda: "Serving" in process.log())
        site = Site(re.search(r"Serving (\S+)", process.log())[1])
        site.process = process
        yield site
        assert "Traceback" not in process.log()


@contextmanager
def ledger(url):
    with closing(Database(url)) as database:
        migrate(database)
        yield History(database)


def hours_ago(hours):
    """As `History` takes a time."""
    return (datetime.now(UTC) - MONDAY).total_seconds() / 3600 - hours
