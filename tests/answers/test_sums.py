"""For any history, split and grouping, a report adds up."""

from collections import Counter
from decimal import Decimal
from typing import get_args

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pytest import approx

from gpuledger.answers import days
from gpuledger.answers.cost.keys import GROUPINGS, IdleRule
from gpuledger.answers.cost.report import report
from gpuledger.answers.cost.telling import rows_of
from gpuledger.cli.report.columns import report_columns
from gpuledger.formats.rounding import to_cents
from gpuledger.ledger.rows import Source
from tests.answers.history import GIB, hours

STEPS, STEP = 24, 1 / 3
KINDS = {
    "cpu": {"gpu_model": None, "node_gpus": 0, "node_gpu_cards": 0.0},
    "one": {},
    "four": {"gpu_model": "L4", "node_gpus": 4, "node_gpu_cards": 4.0},
    "sliced": {"node_gpus": 4, "cards_per_gpu": 0.25},
}
_steps = st.integers(0, STEPS)
_spans = st.tuples(_steps, _steps).map(sorted)
_names = st.sampled_from(["a", "b", "c", None])
_tasks = st.tuples(_spans, st.integers(0, 4), st.integers(0, 12), _names, _names, _names)
_machines = st.tuples(
    st.sampled_from(["east", "west"]), st.sampled_from(list(KINDS)), _spans, st.lists(_tasks, max_size=5)
)
_prices = st.fixed_dictionaries(
    dict.fromkeys(KINDS, st.dictionaries(st.integers(-1, 4) | _steps, st.integers(0, 99_999), min_size=1, max_size=3))
)
_keys = st.lists(st.sampled_from([*GROUPINGS, "label:centre"]), min_size=1, max_size=3)


def write(history, machines, prices, split):
    """Returns what the machines cost in each step: one is paid for while it exists, or has a task."""
    history.sql(
        """DELETE FROM gpuledger.task_rows; DELETE FROM gpuledger.node_lives; DELETE FROM gpuledger.price_keys;
           UPDATE gpuledger.split_setting SET split = :split""",
        split=split,
    )
    for kind, changes in prices.items():
        for step, price in changes.items():
            history.price(price / 1000, kind, since=step * STEP)
    paid = [0.0] * STEPS
    for number, (cluster, kind, life, drawn) in enumerate(machines):
        # A task is bound while its machine exists, and may be seen to end after it.
        tasks = [((min(max(since, life[0]), life[1]), max(until, life[0])), *rest) for (since, until), *rest in drawn]
        name, source = f"n{number}", Source(cluster)
        history.node(name, life[0] * STEP, None, source, instance_type=kind, **KINDS[kind])
        for index, ((since, until), gpus, cores, user, project, centre) in enumerate(tasks):
            request = {"created_at": since * STEP - index, "gpus": gpus, "cpu_cores": cores, "memory_bytes": GIB}
            owner = {"username": user, "project": project, "labels": {"centre": centre} if centre else {}}
            quotas = (project, "main") if project in ("a", "b") else ("main",)
            history.task(f"{name}-{index}", name, since * STEP, until * STEP, source, quotas=quotas, **request, **owner)
        history.node(name, life[0] * STEP, life[1] * STEP, source, instance_type=kind, **KINDS[kind])
        for step in {step for span in (life, *(task[0] for task in tasks)) for step in range(*span)}:
            paid[step] += prices[kind].get(max((at for at in prices[kind] if at <= step), default=None), 0) / 1000
    return [price * STEP for price in paid]


def printed(found, title):
    """As the terminal has them."""
    column = next(each for each in report_columns(found) if each.title == title)
    cells = (column.cell(line).replace(",", "") for line in found.printed)
    return [Decimal(0 if cell in ("unknown", "<0.01") else cell) for cell in cells]


def test_lines_add_up_to_the_machines_cost_and_periods_to_their_union(history, monkeypatch):
    for id in "ab":
        history.person(id, "One Person", "one@example.com")
    for source in (Source("east"), Source("west")):
        history.quota("main", -1, {"limit": 8}, source)
        for name in "ab":
            history.quota(name, -1, {"match": {"project": name}, "pool": "main", "guaranteed": 1, "limit": 8}, source)

    @settings(max_examples=20, suppress_health_check=list(HealthCheck))
    @given(st.lists(_machines, min_size=1, max_size=3), _prices, st.sampled_from(["gpu", "weights"]), _keys, st.data())
    def holds(machines, prices, split, keys, data):
        paid = write(history, machines, prices, split)
        cut, idle = data.draw(st.integers(1, STEPS - 1)), data.draw(st.sampled_from(get_args(IdleRule)))
        reports = []
        for since, until in ((0, cut), (cut, STEPS), (0, STEPS)):
            found = history.ask(report, hours(since * STEP, until * STEP), ",".join(keys), idle=idle)
            *lines, total = rows_of(found)
            assert (total["cost"] or 0) == approx(sum(paid[since:until]), abs=1e-6)
            for name in ("cost", "rounded_cost", "gpu_hours", "unpriced_hours"):
                assert sum(line[name] or 0 for line in lines) == approx(total[name] or 0, abs=1e-6)
            for title in ("COST", "GPU-HOURS"):
                *cells, whole = printed(found, title)
                assert sum(cells) == whole
            reports.append(_figures(found))
        with monkeypatch.context() as patch:
            patch.setattr(days, "SLICE_TASKS", 3)
            sliced = history.ask(report, found.period, ",".join(keys), idle=idle)
        assert _figures(sliced) == approx(_figures(found), abs=1e-6)
        assert (sliced.total.tasks, sliced.total.mean_wait_seconds) == (total["tasks"], total["mean_wait_seconds"])
        first, second, union = reports
        assert {key: first[key] + second[key] for key in {*first, *second, *union}} == {
            key: approx(union[key], abs=1e-6) for key in {*first, *second, *union}
        }

    holds()


def _figures(found):
    """Who bears a period's idle cost depends on who else ran in it, so a share counts in the total alone."""
    figures = Counter({"total": found.total.cost or 0})
    for line in found.lines if found.shares_idle else found.every_line:
        figures[line.identity, "cost"] = (line.cost or 0) - line.idle_share
        figures[line.identity, "GPU-hours"] = line.gpu_hours
    for team in {*filter(None, (line.team for line in found.lines)), *found.other_teams}:
        figures[team.name, "borrowed"] = team.borrowed_gpu_hours
    return figures


@given(st.lists(st.floats(0, 1e7) | st.sampled_from([0, 0.005, 0.29, 1 / 3]), max_size=40))
def test_rounded_parts_add_up_and_none_moves_by_more_than_a_cent(parts):
    rounded = to_cents(parts, sum(parts))
    assert sum(Decimal(f"{each:.2f}") for each in rounded) == Decimal(f"{sum(parts):.2f}")
    assert all(
        abs(cents - part) < 0.0100001 and (part or not cents) for cents, part in zip(rounded, parts, strict=True)
    )
