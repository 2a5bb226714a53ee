"""Traces as people save them, and quotas as kubectl prints them."""

import re
import subprocess
import sys
import tracemalloc

import pytest

from gpuledger.errors import UserError
from gpuledger.formats.sheets import read_sheet
from gpuledger.planning.quota_files import MAX_BYTES, read_quotas
from gpuledger.planning.sacct import RECIPE
from gpuledger.planning.traces import COLUMNS, REQUIRED, TRACE, read_trace, trace_sheet
from tests.install.installing import ROOT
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


def rows_of(work):
    return [(t.arrives_at, t.seconds, t.request.gpus, t.request.project) for t in work.tasks]


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_a_trace_as_a_spreadsheet_saves_it_reads_as_a_clean_one(data):
    assert rows_of(read(data)) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_must_be_named(encoding):
    with pytest.raises(UserError, match=r"Cannot read the file as UTF-8 text .* --encoding"):
        read(CLEAN.encode(encoding))
    assert rows_of(read_trace(trace_sheet(CLEAN.encode(encoding), encoding))) == EXPECTED


def test_equal_rows_are_two_tasks_and_the_optional_columns_are_read():
    row = "5,10,2,a,user-a,-3,NVIDIA-H100-80GB-HBM3,65\n"
    work = read(f"{','.join(list(COLUMNS)[:8])}\n{row}{row}")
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
        ("0,1,10000000,a", "the limit is 1,000,000"),
        ("0,1,0,a", "No row of the trace has a GPU"),
        ("0,,1,a", "duration_seconds is empty"),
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
        ("ended_at", "0,,1,a,5", "only with started_at"),
        ("started_at,ended_at", "0,,1,a,5,4", "ended_at is before started_at"),
        *(("pods", f"0,1,4,a,{pods}", "not a whole number from 1 to the row's 4 GPUs") for pods in (0, 5, 1.5)),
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


def test_a_row_takes_so_little_memory_that_a_million_fit():
    rows = "".join(f"{n * 7},{n + 300},{n % 8 + 1},p{n % 10},{n * 7 + 5}\n" for n in range(5000))
    data = f"{HEADER.strip()},started_at\n{rows}".encode()
    tracemalloc.start()
    try:
        assert len(read(data).tasks) == 5000
        assert tracemalloc.get_traced_memory()[1] / 5000 < 450
    finally:
        tracemalloc.stop()


def happened(work):
    return [(e.task.request.gpus, e.queued_at, e.started_at, e.ended_at, e.task.seconds) for e in work.actual]


def test_rows_with_no_gpu_no_start_no_end_or_part_of_a_gpu_are_ordinary():
    work = read(
        "name,num_gpu,gpu_spec,qos,creation_time,deletion_time,scheduled_time\n"
        "whole,2,T4|P100,LS,0,110,10\ncpu,0,,,1,50,1\npart,0.46,,BE,2,32,2\npending,1,,BE,3,9,\nruns,1,,LS,4,,60\n"
    )
    assert happened(work) == [(2, 0, 10, 110, 100), (1, 2, 2, 32, 30), (1, 3, None, 9, 30), (1, 4, 60, 110, 50)]
    assert [(t.request.project, t.request.gpu_models) for t in work.tasks[:2]] == [("LS", ("P100", "T4")), ("BE", ())]
    assert [len(each.tasks) for each in work.caveats] == [1, 1, 1, 0]
    assert "Left out, with no GPU: 1 row." in work.notes


SACCT = {
    "JobID": "7",
    "JobName": "train",
    "Submit": "2026-03-19T07:00:00",
    "Eligible": "2026-03-19T08:00:00",
    "Start": "2026-03-19T08:10:00",
    "End": "2026-03-19T09:10:00",
    "Elapsed": "01:00:00",
    "ElapsedRaw": "3600",
    "Account": "vision",
    "User": "user-a",
    "ReqTRES": "billing=8,cpu=8,gres/gpu=5,mem=64G,node=1",
    "AllocTRES": "billing=8,cpu=8,gres/gpu=2,mem=64G,node=1",
}
UNRUN = {"AllocTRES": "", "Elapsed": "00:00:00", "ElapsedRaw": "0"}
JOBS = [
    {},
    {"JobID": "7.batch", "User": ""},
    {"AllocTRES": "billing=128,cpu=128,energy=92516,gres/gpu:a100=16,gres/gpu=16,gres/gpumem=0,mem=487802M,node=4"},
    {"AllocTRES": "cpu=8,gres/gpu:h100=4,node=1", "End": "2026-03-20T10:10:05", "Elapsed": "1-02:00:05"}
    | {"ElapsedRaw": "93605"},
    {"AllocTRES": "cpu=8,gres/gpu:a100=1,gres/gpu:v100=2,gres/gpu=3,node=2"},
    {"AllocTRES": "billing=1,cpu=1,mem=1G,node=1"},
    UNRUN | {"Start": "Unknown", "End": "Unknown"},  # Pending.
    UNRUN | {"Start": "None", "Eligible": "Unknown"},  # Cancelled while it was held.
    UNRUN | {"End": SACCT["Start"]},  # Cancelled while it was pending, which Slurm 22.05 gives a start.
    {"Eligible": "2026-03-19T09:00:00"},  # Requeued, so eligible again after its start.
]


@pytest.mark.parametrize(
    "fields",
    [
        RECIPE.rpartition(" ")[2],
        "User,Account,Submit,Eligible,Start,Elapsed,ReqTRES,AllocTRES",
        "JobID,JobName,Eligible,Start,ElapsedRaw,Account,AllocTRES,ReqTRES",
    ],
)
def test_what_sacct_prints_is_read_as_it_is(fields):
    names = fields.split(",")
    work = read("\n".join(["|".join(names), *("|".join((SACCT | job)[name] for name in names) for job in JOBS)]))
    found = [
        (t.request.gpus, t.pods, t.request.gpu_models, e.started_at and e.started_at - e.queued_at, t.seconds)
        for e in work.actual
        for t in [e.task]
    ]
    assert found == [
        (2, 1, (), 600, 3600),
        (16, 4, ("A100",), 600, 3600),
        (4, 1, ("H100",), 600, 93605),
        (3, 2, (), 600, 3600),
        *[(5, 1, (), None, 3600)] * 2,
        (2, 1, (), 0, 3600),
    ]
    assert (work.since, work.tasks[0].request.project) == (MORNING, "vision")


@pytest.mark.parametrize(
    "text",
    [
        "JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n7|train|gpu|vision|8|COMPLETED|0:0\n",
        "JobID           JobName    Account\n------------ ---------- ----------\n7                 train     vision\n",
    ],
)
def test_sacct_with_other_options_is_told_the_right_ones(text):
    with pytest.raises(UserError, match=f"has no column .*{re.escape(RECIPE)}"):
        read(text)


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
