"""Prices and people, from files as people save them."""

import os
import resource
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from gpuledger.answers import people
from gpuledger.errors import UserError
from gpuledger.formats.sheets import IMPORT, read_sheet
from gpuledger.ledger.imports import prices
from gpuledger.ledger.imports.prices import Price
from tests.answers.history import WHOLE_G5

HEADER = "instance_type,region,capacity_type,price_per_hour,valid_from\n"
CLEAN = HEADER + "g5.xlarge,us-east-1,on-demand,1.006,2026-03-01\nrack,,,1250.5,2026-01-19\n"
EXPECTED = [
    Price("g5.xlarge", "us-east-1", "on-demand", 1.006, datetime(2026, 3, 1, tzinfo=UTC)),
    Price("rack", None, None, 1250.5, datetime(2026, 1, 19, tzinfo=UTC)),
]
SAVED = {
    "clean": CLEAN.encode(),
    "mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac": CLEAN.replace("\n", "\r").encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "title and empty rows": b'GPU prices, "draft",,\n,,,,\n' + CLEAN.replace("\n", ",,\n\n,,,,\n").encode(),
    "European": (
        "sep=;\nInstance Type;Region;Capacity type;Price per hour (EUR);Valid from\n"
        "G5.XLARGE;US-EAST-1;On Demand;1,006 €;01.03.2026\nrack;;;1.250,50 €;19.01.2026\n"
    ).encode(),
    "American": (
        HEADER + 'g5.xlarge, us-east-1 ,ON_DEMAND,$1.006,3/1/26 12:00 AM\nrack,,,"$1,250.50",1/19/26\n'
    ).encode(),
    "British": CLEAN.replace("2026-03-01", "01/03/2026").replace("2026-01-19", "19/01/2026").encode(),
    "month names": CLEAN.replace("2026-03-01", "1-Mar-26").replace("2026-01-19", '"January 19, 2026"').encode(),
    "a total below": (CLEAN + "Total,,,1251.506,\n").encode(),
    "a row twice": (CLEAN + CLEAN).encode(),
}


def read(data, encoding=None):
    return prices.read_prices(read_sheet(data, prices.COLUMNS, prices.REQUIRED, encoding))


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_a_file_as_a_spreadsheet_saves_it_reads_as_a_clean_one(data):
    assert read(data) == EXPECTED


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        ("a,,,1\nb,,,cheap", "Line 3: 'cheap' is not an amount"),
        ("a,,,-1", "Line 2: '-1' is not an amount"),
        ("a,,,NaN", "is not an amount"),
        ("a,,,1e99", "is above"),
        ("a,,,", "price_per_hour is empty"),
        (",,,1", "instance_type is empty"),
        ("a,,sopt,1", "'sopt'"),
        ('a,,,"1,006"', "two ways"),
        ('a,,,0.5\nb,,,"1,006"', "Line 3: '1,006' can be read in two ways"),
        ("a,,,1,006", "'006' is not a date"),
        ("a,,,1,2026-01-01,x", "under no column"),
        ("a,,,1,01/02/2026", "two ways"),
        ("a,,,1,2026-02-30", "is not a date"),
        ("a,,,$1\nb,,,€1", "one currency"),
        ("a,,,1\n\nA,,,2", "Line 4: it contradicts line 2"),
        ('a,,,1\n"b,,,2\nc,,,3', "Line 3 is not CSV"),
        ("a\x01,,,1", "control character"),
        ("", "no rows"),
    ],
)
def test_a_bad_row_is_named(rows, problem):
    with pytest.raises(UserError, match=problem):
        read((HEADER + rows).encode())


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"", "no column instance_type"),
        (CLEAN.replace("capacity_type", "capcity").encode(), "no column capacity_type"),
        (CLEAN.replace("rack", "räck").encode("cp1252"), "--encoding"),
        (b"x" * (IMPORT.max_bytes + 1), "larger than"),
        (CLEAN.encode() + b"," * 10**6, "Line 4 has more than 16,384 columns"),
    ],
    ids=["empty", "misspelt", "not Unicode", "large", "wide"],
)
def test_a_bad_file_is_refused_with_its_cause(data, problem):
    with pytest.raises(UserError, match=problem):
        read(data)


def test_importing_again_corrects_and_a_bad_file_changes_nothing(history, gpuledger, tmp_path):
    history.node("n", instance_type="Standard_NC4as_T4_v3", capacity_type="spot")
    history.node("metal", instance_type=None)
    history.task("a", "n", 0, 1, **WHOLE_G5)
    file = tmp_path / "prices.csv"

    def load(text, *flags):
        file.write_text(text)
        return gpuledger("prices", "import", file, *flags).code, history.costs()["a"]

    missing = gpuledger("prices", "missing")
    assert missing.out == HEADER + "Standard_NC4as_T4_v3,us-east-1,spot,,\n"
    assert "metal" in missing.err
    assert load(missing.out.replace(",,", ",3,2025-06-01")) == (0, None)
    assert gpuledger("prices", "missing").out == missing.out
    assert load(missing.out.replace(",,", ",1,")) == (0, 1)
    assert load(missing.out.replace(",,", ",2,")) == (0, 2)
    assert load(missing.out.replace(",,", ",9,") + "b,,,free\n") == (1, 2)
    assert gpuledger("prices", "missing").csv == []
    listed = gpuledger("prices", "list", "-o", "csv").out
    assert load(CLEAN, "--replace") == (0, None)
    assert load(listed, "--replace") == (0, 2)
    assert gpuledger("prices", "list", "-o", "csv").out == listed
    assert "No such file" in gpuledger("prices", "import", tmp_path / "absent.csv").err


def test_people_are_imported_and_corrected(history, gpuledger, tmp_path):
    file = tmp_path / "people.csv"
    file.write_bytes("ID;Full name;E-mail\nA1b2;Usér A;User-A@Example.com\nbot;Robot;\n".encode("cp1252"))
    assert gpuledger("people", "import", file, "--encoding", "cp1252").code == 0
    file.write_text("username,name,email\nbot,User B,user-b@example.com\n")
    assert gpuledger("people", "import", file).code == 0
    file.write_text('username,name,email\nbot,Nobody,\nc,User C,"c@example.com, d@example.com"\n')
    assert "Line 3" in gpuledger("people", "import", file).err
    assert history.ask(people.imported) == [
        ("bot", "User B", "user-b@example.com"),
        ("A1b2", "Usér A", "user-a@example.com"),
    ]


def test_the_list_of_people_can_be_imported_again(history, gpuledger, tmp_path):
    for username in ("-a1b2", "@bot", "'=quoted", "'t-user"):
        history.person(username, f"{username} name", "+gpu@example.com")
    before = history.ask(people.imported)
    (tmp_path / "people.csv").write_text(gpuledger("people", "list", "-o", "csv").out)
    assert gpuledger("people", "import", tmp_path / "people.csv", "--replace").code == 0
    assert history.ask(people.imported) == before


@pytest.mark.parametrize(
    ("command", "header", "row"), [("people", "username,name,email\n", "{},n,\n"), ("prices", HEADER, "{},,,1\n")]
)
def test_a_million_rows_are_refused_by_the_stated_limit_in_little_memory(command, header, row, database_url):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))

    done = subprocess.run(
        [sys.executable, "-m", "gpuledger", command, "import", "-", "--database-url", database_url],
        input=header + "".join(map(row.format, range(10**6))),
        preexec_fn=limit_memory,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert done.stderr.startswith("error: Nothing was imported. The file has more than 250,000 rows.")


def test_a_list_of_several_batches_is_stored_whole_and_empty_rows_do_not_count(history, gpuledger, tmp_path):
    rows = "".join(f"id-{index},User {index},\n" for index in range(12_000))
    (tmp_path / "people.csv").write_text("username,name,email\n" + rows + ",,\n" * 300_000)
    assert gpuledger("people", "import", tmp_path / "people.csv").code == 0
    assert history.sql("SELECT count(*) FROM gpuledger.people") == [(12_000,)]


def test_names_are_printed_as_utf_8_in_an_ascii_locale(history, gpuledger, tmp_path):
    (tmp_path / "people.csv").write_text("username,name,email\nu1,Zoë 李,\n", encoding="utf-8")
    assert gpuledger("people", "import", tmp_path / "people.csv").code == 0
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for output in ("csv", "table"):
        command = [sys.executable, "-m", "gpuledger", "people", "list", "-o", output]
        assert "Zoë 李".encode() in subprocess.run(command, env=ascii_only, capture_output=True, check=True).stdout
