"""Turns what Slurm's `sacct --parsable2` prints into the rows of a trace."""

import re
from collections.abc import Iterator

from gpuledger.formats.sheets import Purpose, Reread, Row, Sheet, columns_in, read_sheet

RECIPE = (
    "TZ=UTC sacct --allusers --allocations --duplicates --parsable2 --starttime now-30days "
    "--format JobID,Eligible,Start,End,Account,User,ReqTRES,AllocTRES"
)
_COLUMNS = {
    **dict.fromkeys(("JobID", "JobIDRaw", "Submit", "Eligible", "Start", "End", "Elapsed", "ElapsedRaw"), ()),
    **dict.fromkeys(("Account", "User", "AllocTRES", "ReqTRES"), ()),
}
_REQUIRED = (
    "Eligible or Submit",
    "End or Elapsed or ElapsedRaw",
    "Start",
    "Account",
    "AllocTRES or ReqTRES",
    "JobID or JobIDRaw or User",  # To tell a job from its steps.
)
_NO_TIME = ("", "Unknown", "None")
_GPUS = re.compile(r"(?:^|,)gres/gpu(?::([^=,]+))?=([0-9]{1,9})(?=,|$)")
_NODES = re.compile(r"(?:^|,)node=([0-9]{1,9})(?=,|$)")
_ELAPSED = re.compile(r"(?:(?:([0-9]{1,9})-)?([0-9]{1,9}):)?([0-9]{2}):([0-9]{2})")


def is_from_sacct(head: str) -> bool:
    found = columns_in(head, _COLUMNS)
    return bool(found & {"AllocTRES", "ReqTRES"}) or ("|" in head and {"JobID", "Account"} <= found)


def sacct_sheet(data: bytes, encoding: str | None, purpose: Purpose, columns: list[str]) -> Sheet:
    sheet = read_sheet(data, _COLUMNS, _REQUIRED, encoding, purpose._replace(if_no_column=f"Take it with: {RECIPE}"))

    def jobs() -> Iterator[Row]:
        for row in sheet.rows:
            job_id = row.cells["JobID"] or row.cells["JobIDRaw"]
            if "." not in job_id and (job_id or row.cells["User"]) and (cells := _as_in_a_trace(row.cells)):
                yield Row(row.line, dict.fromkeys(columns, "") | cells, row.overflow)

    return sheet._replace(rows=Reread(jobs))


def _as_in_a_trace(job: dict[str, str]) -> dict[str, str] | None:
    """None for a job that was held throughout, and so never waited for GPUs."""
    eligible, start, end = ("" if job[key] in _NO_TIME else job[key] for key in ("Eligible", "Start", "End"))
    elapsed = job["ElapsedRaw"] or _seconds(job["Elapsed"])
    if not job["AllocTRES"] and (start == end or elapsed == "0"):
        start = ""  # Some releases give a start to a job that was cancelled while it waited.
    if not start and job["Eligible"] and not eligible:
        return None
    resources = job["AllocTRES"] or job["ReqTRES"]
    by_model = {model: int(count) for model, count in _GPUS.findall(resources)}
    gpus = by_model.pop("", 0) or sum(by_model.values())
    nodes = int(found[1]) if (found := _NODES.search(resources)) else 0
    submitted = eligible or job["Submit"] or start
    return {
        # A job that was requeued can be eligible again after its start.
        "submitted_at": min(submitted, start) if start and "T" in start else submitted,
        "started_at": start,
        "ended_at": end,
        "duration_seconds": elapsed if start else "",
        "gpus": str(gpus),
        "pods": str(nodes) if 0 < nodes <= gpus else "",
        "gpu_model": next(iter(by_model)) if len(by_model) == 1 else "",
        "project": job["Account"],
        "user": job["User"],
    }


def _seconds(elapsed: str) -> str:
    if not (found := _ELAPSED.fullmatch(elapsed)):
        return elapsed
    return str(sum(int(part or 0) * unit for part, unit in zip(found.groups(), (86400, 3600, 60, 1), strict=True)))
