"""The dashboards' panels, by file and title."""

import json
from pathlib import Path

_FILES = (Path(__file__).parents[2] / "dashboards").glob("*.json")
_BOARDS = {path.stem: json.loads(path.read_text()) for path in _FILES}
PANELS = {f"{name}: {panel['title']}": (board, panel) for name, board in _BOARDS.items() for panel in board["panels"]}
assert len(_BOARDS) == 4
