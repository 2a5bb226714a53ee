"""Traces as people save them, and quotas as kubectl prints them."""

import os
import re
import subprocess
import sys

import pytest

from gpuledger.errors import UserError
from gpuledger.formats.sheets import read_sheet
from gpuledger.planning.quota_files import MAX_BYTES, read_quotas
from gpuledger.planning.traces import COLUMNS, REQUIRED, TRACE, read_trace, trace_sheet
from tests.install.installing import ROOT, blocks_under
from tests.planning.workloads import HEADER

MORNING = 1_773_907_200  # 2026-03-19T08:00Z
CLEAN = HEADER + "2026-03-19T08:00:00Z,3600,4,vision\n2026-03-02T08:00:30Z,45.5,1,café\n"
EXPECTED = [(MORNING - 17 * 86400 + 30, 45.5, 1, "café"), (MORNING, 3600, 4, "vision")]
SAVED = {
    "clean": CLEAN.encode(),
    "mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "title, empty rows and a total": f"Jobs in March\n\n{CLEAN},,,\nTotal,3645.5,5,\n".encode(),
    "seconds": f"{HEADER}{MORNING},3600,4.0,vision\n{EXPECTED[0][0]},45.5,1,café\n".encode(),
    "European": (
        "Team;Submitted at;Duration in seconds;GPUs\nvision;19.03.2026 08:00;3.600;4\ncafé;02.03.2026 08:00:30;45,5;1\n"
    ).encode(),
    "American": f'{HEADER}3/19/26 8:00 AM,"3,600",4, vision \n3/2/26 8:00:30 AM,45.50,1,café\n'.encode(),
    "an accent apart from its letter": CLEAN.replace("é", "e\N{COMBINING ACUTE ACCENT}").encode(),
    "another zone": CLEAN.replace("08:00:00Z", "09:00:00+01:00").encode(),
}


def read(data):
    return read_trace(trace_sheet(data if isinstance(data, bytes) else data.encode()))


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_a_trace_as_a_spreadsheet_saves_it_reads_as_a_clean_one(data):
    assert [(t.arrives_at, t.seconds, t.request.gpus, t.request.project) for t in read(data).tasks] == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_must_be_named(encoding):
    with pytest.raises(UserError, match=r"Cannot read the file as UTF-8 text .* --encoding"):
        read(CLEAN.encode(encoding))
    assert read_trace(trace_sheet(CLEAN.encode(encoding), encoding)).tasks == read(CLEAN).tasks


def test_equal_rows_are_two_tasks_and_the_optional_columns_are_read():
    row = "5,10,2,a,user-a,-3,NVIDIA-H100-80GB-HBM3,65\n"
    work = read(f"{','.join(COLUMNS)}\n{row}{row}")
    assert [(t.request.user, t.request.priority, t.request.gpu_models) for t in work.tasks] == [
        ("user-a", -3, ("H100",))
    ] * 2
    assert [(each.queued_at, each.started_at, each.ended_at) for each in work.actual] == [(5, 65, 75)] * 2


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        ("0,1,1,a\n\n0,soon,1,a", "Line 4: 'soon' is not a plain number"),
        ("0,-1,1,a", "'-1' is not a plain number"),
        ("0,NaN,1,a", "'NaN' is not"),
        ("0,1e12,1,a", "more than ten years"),
        ('0,"3,600",1,a', "two ways"),
        *((f"0,1,{gpus},a", "not a whole number from 1") for gpus in (0, 0.5, 10**7)),
        ("0,1,1,", "Line 2: project is empty"),
        ("0,1,1,a\n1,1,1,a\n2026-03-01,1,1,a", "Line 4: '2026-03-01' is not a plain number"),
        ("1773907200000,1,1,a", "not between 1970 and 2200"),
        ("46100.33,1,1,a", "count of days"),
        ("01/02/2026,1,1,a", "two ways"),
        ('0,"3,600",1,a\n0,900,1,a', "two ways"),
        ("0,5 MIN,1,a", "'5 MIN' is not a plain number"),
        ("0,1,1,a,extra", "under no column"),
        ("", "no rows"),
    ],
)
def test_a_bad_row_is_named(rows, problem):
    with pytest.raises(UserError, match=problem):
        read(HEADER + rows)


@pytest.mark.parametrize(
    ("column", "rows", "problem"),
    [
        ("priority", "0,1,1,a,high", "priority is 'high'"),
        ("started_at", "9,1,1,a,8", "started_at is before"),
        ("started_at", "0,1,1,a,5\n0,1,1,a,", "Line 3: started_at is empty"),
    ],
)
def test_a_bad_optional_cell_is_named(column, rows, problem):
    with pytest.raises(UserError, match=problem):
        read(f"{HEADER.strip()},{column}\n{rows}")


def test_a_trace_past_a_limit_is_refused(gpuledger, tmp_path):
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(10**10)
    assert "larger than 128 MiB" in gpuledger("suggest", "--gpus", 1, "--trace", tmp_path / "large.csv").err
    with pytest.raises(UserError, match=r"more than 2 rows\. Take a shorter period"):
        read_sheet((HEADER + "0,1,1,a\n" * 3).encode(), COLUMNS, REQUIRED, None, TRACE._replace(max_rows=2))


@pytest.mark.parametrize(
    ("part", "count", "problem"),
    [
        ("0,1,1,ab\n", 14_000_000, "more than 1,000,000 rows"),
        ("0,", 57 * 2**20, "Line 2 is longer than"),
        ("," * 99 + '"\n"', 1_200_000, "Line 2 is not CSV: its row is longer than"),
    ],
    ids=["many rows", "one line", "one row of many lines"],
)
def test_a_huge_trace_is_refused_in_little_memory(part, count, problem):
    limited = ["prlimit", "--data=536870912", sys.executable, "-m", "gpuledger", "suggest", "--trace", "-"]
    done = subprocess.run(limited, input=HEADER.encode() + part.encode() * count, capture_output=True)
    assert (done.returncode, problem in done.stderr.decode().splitlines()[-1]) == (1, True), done.stderr


SACCT = {
    "Eligible": "2026-03-19T08:00:00",
    "Start": "2026-03-19T08:10:00",
    "ElapsedRaw": "3600",
    "Account": "vision",
    "User": "user-a",
    "AllocTRES": "billing=8,cpu=8,gres/gpu=2,mem=64G,node=1",
}
JOBS = [
    {},
    {"AllocTRES": "billing=128,cpu=128,energy=92516,gres/gpu:a100=16,gres/gpu=16,gres/gpumem=0,mem=487802M,node=4"},
    {"AllocTRES": "cpu=8,gres/gpu:h100=4,node=1", "Account": "speech"},
    {"AllocTRES": "cpu=8,gres/gpu:a100=1,gres/gpu:v100=2,gres/gpu=3,node=2"},
    {"AllocTRES": "billing=1,cpu=1,mem=1G,node=1"},
    {"AllocTRES": "", "Start": "Unknown", "ElapsedRaw": "0"},  # Pending.
    {"AllocTRES": "", "Start": "None", "Eligible": "Unknown", "ElapsedRaw": "0"},  # Cancelled while it was held.
    {"AllocTRES": "", "ElapsedRaw": "0"},  # Cancelled while it was pending, which Slurm 22.05 gives a start.
    {"Eligible": "Unknown"},
    {"Eligible": "2026-03-19T09:00:00"},  # Requeued, so eligible again after its start.
]


def test_the_line_in_the_docs_makes_a_trace_of_what_sacct_prints(tmp_path):
    (line,) = (each for each in blocks_under("install.md", "2. Choose quotas", "sh") if "sacct" in each)
    fields = re.search(r"--format[ =](\S+)", line)[1].split(",")
    (tmp_path / "jobs").write_text("".join("|".join((SACCT | job)[f] for f in fields) + "\n" for job in JOBS))
    (tmp_path / "sacct").write_text("#!/bin/sh\ncat jobs\n")
    (tmp_path / "sacct").chmod(0o755)
    subprocess.run(["sh", "-ec", line], cwd=tmp_path, env={"PATH": f"{tmp_path}:{os.defpath}"}, check=True)

    work = read((tmp_path / "trace.csv").read_bytes())
    found = [(e.task.request.gpus, e.task.request.gpu_models, e.started_at - e.queued_at) for e in work.actual]
    assert found == [(2, (), 600), (16, ("A100",), 600), (4, ("H100",), 600), (3, (), 600), (2, (), 0), (2, (), 0)]
    first = work.tasks[0]
    assert (first.arrives_at, first.seconds, first.request.project) == (MORNING, 3600, "vision")


def aliases(form):
    """Each line has nine of the line before."""
    lines = (f"a{n + 1}: &a{n + 1} " + form.format(", ".join([f"*a{n}"] * 9)) for n in range(12))
    return "\n".join(["a0: &a0 {x: 1}", *lines])


def body(name="q", spec="{limit: 8}"):
    return f"{{apiVersion: gpuledger.io/v1, kind: GpuQuota, metadata: {{name: {name}}}, spec: {spec}}}"


def test_quotas_come_from_documents_and_lists_among_other_objects():
    text = f"---\n{body('a')}\n---\n---\n{{kind: Namespace}}\n---\n{{kind: List, items: [{body('b')}, {body('a')}]}}"
    assert [quota.name for quota in read_quotas(text.encode("utf-16"), "f")] == ["a", "b"]
    assert read_quotas((ROOT / "examples/layered-quotas.yaml").read_bytes(), "f")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "holds no GpuQuota"),
        ("{kind: List, items: []}", "holds no GpuQuota"),
        ("limit: 8", "no `kind`"),
        ("a: ]", "is not YAML: .* line 1"),
        ("[" * 500 + "]" * 500, "nested more than 100 deep"),
        (aliases("[{}]"), "more than 500,000 values"),
        (aliases("{{<<: [{}]}}"), "more than 500,000 values"),
        (body(spec="{limit: 8, timeouts: {run: 36500d1s}}"), "spec.timeouts.run: must be at most 36500d"),
        ("&a {kind: List, items: [*a]}", "is not YAML"),
        (body().replace("/v1", "/v2"), "Write GpuQuota and gpuledger.io/v1"),
        (f"{body()}\n---\n{body(spec='{limit: 9}')}", 'two GpuQuotas named "q"'),
        (body("Vision"), "metadata.name must be"),
        (body(spec="{limit: 8, guaranted: 4}"), 'GpuQuota "q": spec.guaranted is an unknown field'),
        (body(spec="{limit: 8, pool: p, guaranteed: 9}"), "spec.guaranteed: must be at most spec.limit"),
        ("#" * (MAX_BYTES + 1), "larger than 8 MiB"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_quota_file_is_refused_with_its_cause(text, problem):
    with pytest.raises(UserError, match=problem):
        read_quotas(text.encode(), "f")
