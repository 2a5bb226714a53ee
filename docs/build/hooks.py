"""What MkDocs adds to the written pages: the checkout's own three, and the reference from the source."""

import re

import reference
import views
from mkdocs.structure.files import File

ROOT_PAGES = ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")
SEARCH_BOOSTS = {"tasks": 2, "development": 0.2, "CHANGELOG.md": 0.2}
"""Most who search have something to do, and need neither the internals nor the history."""


def on_files(files, config):
    for name in ROOT_PAGES:
        text = (reference.ROOT / name).read_text().replace("](docs/", "](")
        files.append(File.generated(config, name, content=text))


def on_page_markdown(markdown, page, **_):
    page.meta["search"] = {"boost": SEARCH_BOOSTS.get(page.file.src_uri.split("/")[0], 1)}
    for name in ROOT_PAGES:  # In the site they are one folder nearer than in the checkout.
        markdown = markdown.replace(f"](../../{name}", f"](../{name}")
    if page.file.src_uri == "reference/sql.md":
        return views.with_columns(markdown)
    return re.sub(r"<!-- generated: (\w+) -->", lambda marker: getattr(reference, marker[1])(), markdown)
