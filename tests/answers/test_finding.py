"""People, machines and workflows are found as people type them, and what is not known is called that."""

import random

import pytest

from gpuledger.answers.history.compare import MACHINE, compare
from gpuledger.answers.history.tasks import TaskRow
from gpuledger.answers.people import Known, People
from gpuledger.ledger.coverage import Gap, write_gap
from tests.answers.history import MAIN, hour

DAY = ("--since=2025-03-03", "--until=2025-03-04")


@pytest.mark.parametrize("typed", ["ÖZGE STRASSE", "özge straße ", "O\u0308zge  Straße", "OZ@example.com", "id-2 "])
def test_any_spelling_of_a_person_gives_all_their_ids(typed):
    ids = [Known(each, "Özge Straße", "oz@example.com", "Özge Straße") for each in ("id-1", "id-2")]
    people = People([*ids, Known("id-3", "Özge", None, "Özge")])
    assert people.ids_of(typed) & {"id-1", "id-2", "id-3"} == {"id-1", "id-2"}
    assert people.ids_with("STRASS") == {"id-1", "id-2"}


def test_namesakes_are_told_apart_and_found_by_what_is_shown(history, gpuledger):
    history.node("n1")
    for id, email in (("1", "a@example.com"), ("2", "b@example.com"), ("3", None)):
        history.person(id, "Éva Lee", email)
        history.task(id, "n1", 1, 2, username=id, run_id=f"run-{id}")
    shown = {"run-1": "Éva Lee (a@example.com)", "run-2": "Éva Lee (b@example.com)", "run-3": "Éva Lee"}
    for command in (("runs", "--user=éVA lee", *DAY), ("who", "n1")):
        assert {row["run_id"]: row["person"] for row in gpuledger(*command, "-ojson").json} == shown
    assert [row["run_id"] for row in gpuledger("runs", "-u", shown["run-2"], *DAY, "-ojson").json] == ["run-2"]


def test_a_name_with_a_space_in_another_case_or_in_part_is_found_or_named(history, gpuledger):
    history.node("gpu-1", instance_id="i-0abc111")
    history.node("gpu-2", instance_id="i-0abc222")
    history.task("a", "gpu-1", 1, 2, project="vision", workflow="TrainFlow", username="user-a", run_id="7")
    commands = [("who", typed) for typed in ("I-0ABC111", "abc1", "GPU-1 ")]
    commands += [("where", " 7 "), ("runs", *DAY, "--project=vision ", "--workflow= TrainFlow", "--user=user-a ")]
    for command in commands:
        assert [row["run_id"] for row in gpuledger(*command, "-ojson").json] == ["7"], command
    assert "These have it in their name: i-0abc111, i-0abc222." in gpuledger("who", "0abc").err
    for flag, said in {
        "--workflow=trainflow": "no recent workflow named trainflow. Did you mean TrainFlow?",
        "--cluster=mian": "no cluster named mian. Did you mean main?",
        "--user=vision": "no user named vision. That is the name of a project.",
    }.items():
        assert said in gpuledger("runs", flag).err


def test_a_cost_has_its_currency(history, gpuledger):
    history.price(2)
    history.node("n1")
    history.task("a", "n1", 1, 2)
    gpuledger("prices", "currency", "eur")
    assert all("COST (EUR)" in gpuledger(*command).out for command in (("where", "a"), ("who", "n1")))


def test_a_time_inside_a_gap_names_it_and_who_was_last_seen(history, gpuledger):
    history.node("n1")
    history.node("elsewhere", source=MAIN._replace(cluster="other"))
    history.task("earlier", "n1", 0, 1, username="user-a")
    history.task("vanished", "n1", 1, 2, username="user-b", state="lost", finished_at=None)
    history.task("later", "n1", 7, 8, username="user-c")
    with history.database.transaction() as connection:
        write_gap(connection, MAIN, "pods", Gap("history-expired", hour(2).timestamp(), hour(6).timestamp()))

    def said(*arguments):
        printed = gpuledger(*arguments)
        return " ".join((printed.out + printed.err).split())

    inside, gap = said("who", "n1", "--at=2025-03-03T04:00"), "from 2025-03-03 02:00 to 2025-03-03 06:00"
    assert "Who was on n1 then is unknown" in inside and gap in inside
    assert "Last seen on it, at 2025-03-03 02:00 UTC: user-b (pod-vanished)." in inside
    assert gap in said("runs", *DAY)
    assert "No recorded task was on" in said("who", "n1", "--at=2025-03-03T06:30")
    assert "No recorded task was on" in said("who", "elsewhere", "--at=2025-03-03T04:00")


def slower_machines(seed, slow=None):
    """Of 40 machines with 8 tasks each. Half are of a kind that takes twice as long, and times vary by a fifth."""
    chance, blank = random.Random(seed), TaskRow._make(None for _ in TaskRow._fields)._replace(state="succeeded")
    tasks = [
        blank._replace(
            node_name=f"n{number}",
            instance_type=f"kind-{number % 2}",
            run_seconds=chance.gauss(100, 20) * (1 + number % 2) * (1.6 if number == slow else 1),
        )
        for number in range(40)
        for _ in range(8)
    ]
    return [each.value for each in compare(tasks, [MACHINE]) if each.verdict == "slower"]


def test_one_slow_machine_is_named_and_neither_a_slow_kind_nor_chance_is():
    assert slower_machines(0, slow=6) == ["n6"]
    assert sum(bool(slower_machines(seed)) for seed in range(40)) <= 2
