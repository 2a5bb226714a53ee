import re
import shutil
import subprocess

import pytest
import yaml

from tests.install.installing import MANIFESTS, ROOT

RULES = MANIFESTS / "monitoring/alerts.yaml"
(GROUP,) = yaml.safe_load(RULES.read_text())["groups"]
ALERTS = {rule["alert"] for rule in GROUP["rules"]}

A, B = '{instance="a"}', '{instance="b"}'
QUOTA_A, QUOTA_B = '{instance="a", quota="q"}', '{instance="b", quota="q"}'
EVICT_ERRORS = 'gpuledger_errors_total{instance="a", part="evict"}'
EVICTIONS = 'gpuledger_evictions_total{instance="a", quota="q", reason="Reclaimed"}'


def condition(name, values):
    return {f'gpuledger_quota_condition{{instance="{each}", quota="q", condition="{name}"}}': values for each in "ab"}


# One sample a minute, in promtool's notation: `1x200` is 1 throughout, `0+60x200` rises by 60, `_x10` is no sample.
HEALTHY = {
    f"gpuledger_leader{A}": "1x300",
    f"gpuledger_leader{B}": "0x300",
    f"gpuledger_watch_age_seconds{A}": "25x300",
    f"gpuledger_ledger_lag_seconds{A}": "10x300",
    f"gpuledger_coverage_gaps_total{A}": "0x300",
    f"gpuledger_ledger_rows_dropped_total{A}": "0x300",
    f"gpuledger_quota_oldest_wait_seconds{QUOTA_A}": "600x300",
    f"gpuledger_quota_unschedulable_gpus{QUOTA_A}": "0x300",
    f"gpuledger_quota_not_starting_gpus{QUOTA_A}": "0x300",
    f"gpuledger_quota_budget_gpu_hours{QUOTA_A}": "1000x300",
    f"gpuledger_quota_budget_used_gpu_hours{QUOTA_A}": "0+2x300",
    'gpuledger_quota_condition{instance="a", quota="q", condition="Reserving"}': "1x300",
    'gpuledger_errors_total{instance="a", part="mark"}': "0+1x300",
    EVICT_ERRORS: "0x300",
    EVICTIONS: "0+1x300",
}
GONE = "0x10 stale"
# The alert, how the series differ from health, the minutes at which it alone fires, and those at which nothing does.
CASES = {
    "healthy": (None, {}, [], [1, 100, 290]),
    "a quick takeover": (None, {f"gpuledger_leader{A}": "1x10 0 1x100"}, [], [11, 12, 14]),
    "nobody leads": ("NoLeader", {f"gpuledger_leader{A}": "1x10 0x100"}, [14], [12]),
    "nobody is scraped": ("NoLeader", {f"gpuledger_leader{A}": "1x10 stale", f"gpuledger_leader{B}": GONE}, [14], [12]),
    "one replica": ("NoStandby", {f"gpuledger_leader{B}": GONE}, [27], [20]),
    "a policy is deleted": ("Unprotected", {f"gpuledger_unprotected{A}": "0x9 1x10 0x10"}, [12], [9, 22]),
    "a silent watch": ("WatchStale", {f"gpuledger_watch_age_seconds{A}": "0+60x10 5x10"}, [6], [4, 12]),
    "postgres down": ("LedgerBehind", {f"gpuledger_ledger_lag_seconds{A}": "0+60x10 5x10"}, [9], [6, 12]),
    "a gap while running": ("CoverageGap", {f"gpuledger_coverage_gaps_total{A}": "0x99 1x200"}, [101, 150], [99, 165]),
    "a gap at start-up": ("CoverageGap", {f"gpuledger_coverage_gaps_total{B}": "_x100 1x200"}, [101, 150], [99, 165]),
    "a full buffer": ("RowsDropped", {f"gpuledger_ledger_rows_dropped_total{A}": "0x9 50x100"}, [11], [9, 75]),
    "a long wait, seen by both replicas": (
        "LongWait",
        {f"gpuledger_quota_oldest_wait_seconds{labels}": "0+60x300" for labels in (QUOTA_A, QUOTA_B)},
        [250],
        [235],
    ),
    "no node fits, seen by both replicas": (
        "ReleasedPodsUnschedulable",
        {f"gpuledger_quota_unschedulable_gpus{labels}": "8x40 0x10" for labels in (QUOTA_A, QUOTA_B)},
        [31],
        [20, 42],
    ),
    "no node fits for so long that the pods also count as not starting": (
        "ReleasedPodsUnschedulable",
        {
            f"gpuledger_quota_unschedulable_gpus{QUOTA_A}": "8x100",
            f"gpuledger_quota_not_starting_gpus{QUOTA_A}": "0x29 8x70",
        },
        [60],
        [20],
    ),
    "a mistyped image": (
        "HoldersNotStarting",
        {f"gpuledger_quota_not_starting_gpus{QUOTA_A}": "4x20 0x9"},
        [16],
        [14, 22],
    ),
    "a guarantee that is not met": ("GuaranteeUnmet", condition("GuaranteeUnmet", "1x20 stale"), [16], [14, 22]),
    "no right to evict": ("CannotEvict", condition("CannotEvict", "1x20 stale"), [11], [9, 22]),
    "one refused eviction": (None, {EVICT_ERRORS: "0x9 1x100"}, [], [12, 26, 40]),
    "a disruption budget that never gives": ("EvictionsFailing", {EVICT_ERRORS: "0+2x30 60x30"}, [18, 30], [14, 37]),
    "a wave of evictions": ("EvictionsSurging", {EVICTIONS: "0x20 60x40"}, [21, 30], [20, 37]),
    "a wave that is a quota's first": ("EvictionsSurging", {EVICTIONS: "_x20 60x40"}, [21, 30], [19, 37]),
    "a mistyped pool": ("QuotaNotAsWritten", condition("PoolMissing", "1x40 stale"), [31], [29, 42]),
    "a budget until it renews": (
        "BudgetNearlySpent",
        {f"gpuledger_quota_budget_used_gpu_hours{QUOTA_A}": "800+10x30 0x10"},
        [16, 30],
        [9, 32],
    ),
}


def promtool(*arguments):
    if not shutil.which("promtool"):
        pytest.skip("promtool is not on PATH; Debian's prometheus package has it")
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


def firing(minute, alerts):
    return {
        "eval_time": f"{minute}m",
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "exp_samples": [{"labels": f'{{alertname="Gpuledger{alert}"}}', "value": 1} for alert in alerts],
    }


def test_promtool_accepts_the_rules():
    promtool("check", "rules", RULES)


@pytest.mark.parametrize("case", CASES)
def test_an_alert_fires_once_and_only_for_its_cause(tmp_path, case):
    alert, changes, loud, quiet = CASES[case]
    test = {
        "interval": "1m",
        "input_series": [{"series": series, "values": values} for series, values in (HEALTHY | changes).items()],
        "promql_expr_test": [*(firing(minute, [alert]) for minute in loud), *(firing(minute, []) for minute in quiet)],
    }
    path = tmp_path / "case.yaml"
    path.write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [test]}))
    promtool("test", "rules", path)


def test_every_alert_has_a_case_and_is_documented():
    assert {f"Gpuledger{alert}" for alert, *_ in CASES.values() if alert} == ALERTS
    assert set(re.findall(r"`(Gpuledger\w+)`", (ROOT / "docs/troubleshooting/alerts.md").read_text())) == ALERTS
