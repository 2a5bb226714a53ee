"""What every command that asks the ledger promises: three formats, plain text, and a hint when nothing matches."""

import re
import secrets
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from sqlalchemy import make_url

from gpuledger.formats.periods import last_week
from tests.answers.history import MONDAY, WHOLE_G5

SINCE = ("--since", "2025-03-01", "--until", "2025-03-08T00:00+00:00")
QUESTIONS = [
    ("runs", *SINCE),
    ("where", "1842"),
    ("compare", "1842"),
    ("who", "i-0123456789abcdef0"),
    ("report", *SINCE),
    ("report", "--by", "instance_type", *SINCE),
    ("waste", *SINCE),
    ("prices", "list"),
    ("people", "list"),
]
POD = "t-3f9a1c2e-x7k2p-m4w8"


def fill(history, name="User A"):
    history.price(1.212)
    history.person("user-a", name)
    history.node("ip-10-0-12-34.ec2.internal", 0, 99, instance_id="i-0123456789abcdef0")
    for index in range(3):
        task = {"run_id": "1842", "workflow": "TrainFlow", "step": "train", "map_index": index, "project": "vision"}
        task |= {"username": "user-a", "pod_name": f"{POD}{index}", **WHOLE_G5}
        history.task(str(index), "ip-10-0-12-34.ec2.internal", index * 2, index * 2 + 1.3, **task)
    history.sql("INSERT INTO gpuledger.usage_rows VALUES (now(), 10, 1, 1, 1, '0')")


def test_json_and_csv_hold_the_same_rows_and_nothing_else(history, gpuledger):
    fill(history)
    for question in QUESTIONS:
        as_json, as_csv = gpuledger(*question, "-o", "json").json, gpuledger(*question, "-o", "csv").csv
        assert as_json, question
        if question == ("prices", "list"):  # Its CSV leaves out the columns that no row needs.
            assert [[row.pop(name) for name in ("zone", "gpu_model", "gpus", "source")] for row in as_json] == [
                [None, None, None, "import"]
            ]
        assert [list(row) for row in as_json] == [list(row) for row in as_csv], question


def test_an_empty_ledger_says_what_to_try(history, gpuledger):
    for question in QUESTIONS:
        assert re.search("`gpuledger |Try |Give ", gpuledger(*question).err), question
        assert [row for row in gpuledger(*question, "-o", "json").json if row.get("kind") != "total"] == []


def test_tables_fit_the_window_and_are_whole_in_a_pipe(history, gpuledger, monkeypatch):
    fill(history)
    assert all(part in gpuledger("where", "1842").out for part in (f"{POD}2", "ip-10-0-12-34.ec2.internal"))
    for width in (80, 120):
        monkeypatch.setenv("COLUMNS", str(width))
        for question in QUESTIONS:
            assert max(map(len, gpuledger(*question).out.splitlines())) <= width, question
        assert "i-0123456789abcdef0" in gpuledger("where", "1842").out


def test_a_users_text_stays_text(history, gpuledger):
    name = "=1+1 [bold]\x1b[2J\u202e\n"
    fill(history, name)
    assert "=1+1 [bold]\\x1b[2J\\u202e\\n" in gpuledger("report", *SINCE).out
    assert gpuledger("report", *SINCE, "-o", "csv").csv[0]["person"].startswith("'=")
    assert gpuledger("report", *SINCE, "-o", "json").json[0]["person"] == name
    for question in [*QUESTIONS, ("where", name), ("report", "--by", name)]:
        for output in ("table", "json", "csv"):
            assert not {"\x1b", "\u202e"} & set("".join(gpuledger(*question, "-o", output)[1:]))


def test_where_shows_the_wait_for_a_node(history, gpuledger):
    now = (datetime.now(UTC) - MONDAY).total_seconds() / 3600
    history.task("placed", "n", 0, 9, released_at=1, scheduled_at=4, started_at=4)
    history.task("released", None, now - 99, state="pending", released_at=now - 72)
    history.task("runnable", None, now - 48, state="pending")

    def scheduling(name):
        titles, cells = (re.split(" {2,}", line) for line in gpuledger("where", name).out.splitlines())
        return dict(zip(titles, cells, strict=True))["SCHEDULING"]

    assert [scheduling(name) for name in ("placed", "released", "runnable")] == ["3h", "3d+", "2d+"]


def test_a_limit_says_that_there_is_more(history, gpuledger):
    fill(history)
    first, every = (gpuledger("who", "i-0123456789abcdef0", "--limit", limit, "-o", "json") for limit in (2, 3))
    assert (len(first.json), "--limit 0" in first.err) == (2, True)
    assert (len(every.json), every.err) == (3, "")


def test_runs_are_chosen_by_progress_before_the_limit(history, gpuledger):
    fill(history)
    for since, run in enumerate(("older", "newer", "1842"), 1):
        history.task(run, None, since, run_id=run, workflow="TrainFlow", username="user-a")
    never = gpuledger("runs", *SINCE, "--never-started", "--limit", 1, "-o", "json")
    assert [run["run_id"] for run in never.json] == ["newer"]
    assert all(flag in never.err for flag in ("--limit 0", "--partly-started"))
    partly = gpuledger("runs", *SINCE, "--partly-started", "--limit", 1, "-o", "json")
    assert ([run["run_id"] for run in partly.json], partly.err) == (["1842"], "")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("runs", "--since", "yesterday"), "--since is 'yesterday'"),
        (("runs", "--since", "999999999w"), "--since is"),
        (("report", "--since", "1h", "--until", "2h"), "is empty"),
        (("report", "--last-week", "--since", "1h"), "--last-week"),
        (("report", "--by", "colour"), "instance-type"),
        (("who", "n", "--at", "01/02/2026"), "--at is"),
        (("where", "1842"), "GPULEDGER_DATABASE_URL"),
    ],
)
def test_a_bad_argument_is_one_line(gpuledger, arguments, cause):
    done = gpuledger(*arguments)
    assert (done.code, done.out, done.err.count("\n")) == (1, "", 1)
    assert cause in done.err


def test_each_help_has_an_example(gpuledger):
    commands = ["queue", "why", "runs", "where", "compare", "who", "report", "waste"]
    for command in [*commands, "prices import", "prices missing", "prices list", "people import", "people list"]:
        assert re.search(rf"Examples?:\s+gpuledger {command}", gpuledger(*command.split(), "--help").out)


@pytest.mark.parametrize("now", ["2026-03-09T00:00Z", "2026-03-15T23:59Z", "2026-03-16T01:00+02:00"])
def test_last_week_is_monday_to_monday_in_utc(now):
    assert last_week(datetime.fromisoformat(now)) == (
        datetime(2026, 3, 2, tzinfo=UTC),
        datetime(2026, 3, 9, tzinfo=UTC),
    )


def test_the_documented_analyst_can_ask_everything_and_change_nothing(history, gpuledger, database_url, tmp_path):
    fill(history)
    role = f"analyst_{secrets.token_hex(4)}"
    page = (Path(__file__).parents[2] / "docs/tasks/query.md").read_text()
    [grants] = [block for block in re.findall(r"```sql\n(.*?)```", page, re.DOTALL) if "CREATE ROLE" in block]
    history.sql(grants.replace("gpuledger_analyst", role) + f"ALTER ROLE {role} PASSWORD 'change-me'")
    url = make_url(database_url).set(username=role, password="change-me").render_as_string(hide_password=False)
    for question in QUESTIONS:
        assert gpuledger(*question, "--database-url", url, "-o", "json").json
    (tmp_path / "people.csv").write_text("username,name,email\nx,X,\n")
    assert "permission denied" in gpuledger("people", "import", tmp_path / "people.csv", "--database-url", url).err


@pytest.mark.parametrize(
    ("command", "unused"), [("runs", "kubernetes"), ("release", "sqlalchemy"), ("run", "gpuledger.cli.runs")]
)
def test_a_command_does_not_wait_for_what_only_others_import(command, unused):
    script = f"""
import sys
from gpuledger.cli.main import app
app([{command!r}, "--help"], standalone_mode=False)
sys.exit({unused!r} in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_the_help_needs_no_extra():
    script = """
import sys
sys.modules.update(dict.fromkeys(["boto3", "botocore", "psutil", "rattler", "trustme"]))  # None fails an import.
from gpuledger.cli.main import app
app(["--help"])
"""
    assert b"collect-batch" in subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout
