"""What MkDocs adds to the written pages: the checkout's own three, and the reference from the source."""

import re

import reference
import views
from mkdocs.structure.files import File

ROOT_PAGES = ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")


def on_files(files, config):
    for name in ROOT_PAGES:
        text = (reference.ROOT / name).read_text().replace("](docs/", "](")
        files.append(File.generated(config, name, content=text))


def on_page_markdown(markdown, page, **_):
    for name in ROOT_PAGES:  # In the site they are one folder nearer than in the checkout.
        markdown = markdown.replace(f"](../../{name}", f"](../{name}")
    if page.file.src_uri == "reference/sql.md":
        return views.with_columns(markdown)
    return re.sub(r"<!-- generated: (\w+) -->", lambda marker: getattr(reference, marker[1])(), markdown)
