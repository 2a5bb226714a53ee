"""All that can happen to a ledger's past, drawn at random, around the turn from March to April."""

from hypothesis import strategies as st

from gpuledger.books.summaries import summarise_days
from gpuledger.ledger.coverage import Checkpoint, write_checkpoint
from gpuledger.ledger.rows import Source
from tests.answers.history import hour

APRIL_1 = 29 * 24
FIRST, LAST = APRIL_1 - 48, APRIL_1 + 48
CLUSTERS = {"east": Source("east"), "west": Source("west")}
MACHINES = {
    "a": ("east", {"instance_type": "four", "gpu_model": "L4", "node_gpus": 4, "node_gpu_cards": 4.0}),
    "b": ("east", {"instance_type": "one", "capacity_type": "spot"}),
    "c": ("west", {"instance_type": "four", "gpu_model": "L4", "node_gpus": 4, "node_gpu_cards": 4.0}),
}
TABLES = """days statement_rows task_rows node_lives usable_gpu_states quota_states price_keys person_rows gap_rows
    checkpoints"""

times = st.integers(0, 16).map(lambda step: FIRST + 6 * step)
_ids, _names = st.sampled_from("012"), st.sampled_from(["x", "y"])
_tasks = st.tuples(
    st.just("task"),
    _ids,
    st.sampled_from([*MACHINES, None]),
    st.lists(times, min_size=3, max_size=3).map(sorted),
    st.booleans(),
    st.integers(1, 3),
    _names,
)
edits = st.one_of(
    _tasks,
    st.tuples(st.just("relabel"), _ids, _names),
    st.tuples(st.just("end"), _ids, times),
    st.tuples(st.just("measure"), _ids, st.integers(0, 100)),
    st.tuples(st.just("price"), st.sampled_from(["one", "four"]), st.none() | times, st.integers(0, 999)),
    st.tuples(st.just("guarantee"), _names, times, st.integers(0, 3)),
    st.tuples(st.just("node"), st.sampled_from(list(MACHINES)), times, st.none() | times),
    st.tuples(st.just("split"), st.sampled_from(["gpu", "weights"])),
    st.tuples(st.just("person"), _names, st.sampled_from(["Ann", "Bob"])),
    st.tuples(st.just("heard"), st.sampled_from(list(CLUSTERS)), times),
)


class Edited:
    """Each method is one of `edits`."""

    def __init__(self, history):
        self.history, self._tasks, self._teams = history, {}, set()
        history.sql("; ".join(f"DELETE FROM gpuledger.{table}" for table in TABLES.split()))
        self.split("gpu")
        history.price(4, "four")
        for name, (cluster, facts) in MACHINES.items():
            history.node(name, FIRST, None, CLUSTERS[cluster], **facts)
        history.quota("main", FIRST, {"limit": 4}, CLUSTERS["east"])
        self.guarantee("x", FIRST, 2)
        self.task("first", "a", (FIRST, FIRST, FIRST + 30), True, 3, "y")

    def apply(self, edit):
        getattr(self, edit[0])(*edit[1:])

    def task(self, id, node, times, ends, gpus, project):
        created, bound, ended = times
        source = self._tasks[id]["source"] if id in self._tasks else CLUSTERS[MACHINES[node or "a"][0]]
        self._tasks[id] = {"node": node, "since": bound, "until": ended if ends else None, "source": source}
        self._tasks[id] |= {"created_at": created, "gpus": gpus, "cpu_cores": 1.0}
        self.relabel(id, project)

    def relabel(self, id, project):
        if task := self._tasks.get(id):
            task |= {
                "project": project,
                "username": project,
                "labels": {"centre": project},
                "quotas": ("main", *self._teams & {project}),
            }
            self.history.task(id, **task)

    def end(self, id, at):
        if task := self._tasks.get(id):
            task["until"] = max(at, task["since"])
            self.history.task(id, **task)

    def measure(self, id, busy):
        self.history.sql(
            """INSERT INTO gpuledger.usage_rows SELECT now(), :busy, 1, 1, 1, id FROM gpuledger.task_rows WHERE id = :id
               ON CONFLICT (id) DO UPDATE SET gpu_utilisation_percent = :busy""",
            id=id,
            busy=busy,
        )

    def price(self, instance_type, since, cents):
        self.history.price(cents / 100, instance_type, since=since)

    def guarantee(self, team, since, gpus):
        spec = {
            "pool": "main",
            "match": {"project": team},
            "limit": 4,
            "guaranteed": gpus,
            "budget": {"gpuHours": since},
        }
        self._teams.add(team)
        self.history.quota(team, since, spec, CLUSTERS["east"])

    def node(self, name, since, until):
        """Another machine, or with an end the first one's."""
        cluster, facts = MACHINES[name]
        life = (f"{name}-{since}", since, None) if until is None else (name, FIRST, until)
        self.history.node(*life, CLUSTERS[cluster], **facts)

    def split(self, split):
        self.history.split(split)

    def person(self, username, name):
        self.history.sql("DELETE FROM gpuledger.person_rows WHERE username = :username", username=username)
        self.history.person(username, name)

    def heard(self, cluster, at):
        with self.history.database.transaction() as connection:
            write_checkpoint(connection, CLUSTERS[cluster], "pods", Checkpoint(1, hour(at).timestamp()))


def summarise(history, until=LAST):
    """Returns the days that had no summary."""
    return list(summarise_days(history.database, until=hour(until)))
