"""The chart as rendered, and as the API server takes it. tests/e2e installs it on a real node."""

import json
import re
import subprocess
import tomllib

import pytest
import typer
import yaml

from gpuledger.cli.main import app
from gpuledger.sandbox import programs
from tests.install.installing import MANIFESTS, OVERLAYS, ROOT, blocks_under, rendered
from tests.support.helm import CHART, OLDEST_HELM, by_name, helm, objects, template

SAME_AS = {
    "eviction": {"eviction": {"enabled": True}},
    "fail-open": {"admission": {"mode": "fail-open"}},
    "price-sync": {"priceSync": {"enabled": True}},
    "record-only": {"settings": {"recordOnly": True}},
    "ui": {"ui": {"enabled": True}},
    "weekly-report": {"weeklyReport": {"enabled": True}},
}
TAINTS = ["sku=gpu", "dedicated:NoExecute"]
EVERYTHING = yaml.safe_load(f"""
image: {{repository: registry.example.com/gpuledger, tag: "7", pullPolicy: Always, pullSecrets: [pull]}}
database: {{existingSecret: ledger, key: uri, tlsSecret: ledger-ca}}
admission: {{mode: fail-open}}
eviction: {{enabled: true, dryRun: true, perMinute: 5}}
settings:
  clusterName: "east: $(HOME) {{{{x}}}}"
  recordOnly: true
  gateNamespaces: [a, b]
  claimsFailurePolicy: Fail
  reserveAfter: "0"
  placement: "off"
  keepGatedReason: true
  tolerations: {TAINTS}
  gpuResources: [gpu.intel.com/i915]
  gpuDeviceClasses: [gpu.intel.com]
  keepAnnotations: [example.com/a]
  userFrom: ["label:owner"]
  projectFrom: ["label:team"]
  retention: 400d
  ledgerBuffer: 2000000
  certificateLifetime: 30d
  logFormat: json
prometheus:
  url: https://mimir.example.com/prometheus
  matchers: ['cluster="east"', 'env!="test"']
  headers: {{X-Scope-OrgID: a, X-Other: b c}}
  existingSecret: mimir
  tokenFile: /etc/gpuledger/prometheus/token
  caFile: /etc/gpuledger/prometheus/ca.crt
operator:
  replicas: 3
  serviceAccountAnnotations: {{example.com/role: a}}
  pod: {{resources: {{limits: {{memory: 2Gi}}}}, labels: {{team: platform}}, tolerations: [{{operator: Exists}}]}}
ui:
  enabled: true
  banner: Hello
  ingress: {{enabled: true, host: gpus.example.com, className: inner, tlsSecret: site, hasLogin: true}}
priceSync: {{enabled: true, schedule: 0 1 * * *, catalogs: ["https://example.com/a.csv", "https://example.com/b.csv"]}}
weeklyReport: {{enabled: true, existingSecret: mail}}
batch: {{enabled: true, region: us-east-1, jobQueues: [gpu], interval: 1m, clusterName: batch}}
serviceMonitor: {{enabled: true, labels: {{release: monitoring}}}}
alerts: {{enabled: true}}
dashboards: {{enabled: true}}
networkPolicy: {{enabled: true, uiFrom: [{{namespaceSelector: {{matchLabels: {{role: ingress}}}}}}]}}
""")
COMMANDS = typer.main.get_command(app).commands


@pytest.fixture(scope="module")
def everything():
    return objects(EVERYTHING)


def pod_spec(body):
    return body["spec"].get("jobTemplate", body)["spec"]["template"]["spec"]


def variables(body):
    return {each["name"]: each.get("value") for each in pod_spec(body)["containers"][0]["env"]}


def comparable(found):
    for (kind, _), body in found.items():
        if kind == "CustomResourceDefinition":
            body["metadata"].pop("annotations", None)
        if kind in ("Deployment", "CronJob"):
            pod_spec(body)["containers"][0]["env"].sort(key=lambda each: each["name"])
    return {key: body for key, body in found.items() if key[0] != "Namespace" and key[1] != "gpuledger-stand-down"}


@pytest.mark.parametrize("overlay", [None, *SAME_AS])
def test_the_chart_and_the_manifests_render_the_same_objects(plane, overlay):
    manifests = by_name(rendered(plane, OVERLAYS / overlay if overlay else MANIFESTS))
    assert comparable(objects(SAME_AS.get(overlay), "--no-hooks")) == comparable(manifests)


def test_every_overlay_but_the_trial_database_has_its_value():
    assert {path.name for path in OVERLAYS.iterdir()} - SAME_AS.keys() == {"trial-postgres"}


def test_every_setting_has_a_value_and_every_variable_is_one_that_its_command_reads(everything):
    def read_by(command):
        return {option.envvar for option in command.params if option.envvar}

    operator = variables(everything["Deployment", "gpuledger"])
    assert read_by(COMMANDS["run"]) ^ operator.keys() == {"GPULEDGER_WEBHOOK_URL", "GPULEDGER_ADMISSION"}
    assert variables(everything["Deployment", "gpuledger-ui"]).keys() <= read_by(COMMANDS["ui"])
    batch = variables(everything["Deployment", "gpuledger-batch"])
    assert batch.keys() - read_by(COMMANDS["collect-batch"]) == {"AWS_REGION"}
    assert operator["GPULEDGER_CLUSTER_NAME"] == "east: $$(HOME) {{x}}"
    assert (operator["GPULEDGER_LEDGER_BUFFER"], operator["GPULEDGER_RESERVE_AFTER"]) == ("2000000", "0")
    assert operator["GPULEDGER_PROMETHEUS_HEADER"] == "X-Other:b c\nX-Scope-OrgID:a"


def test_every_pod_has_the_image_and_leaves_its_user_to_the_platform(everything):
    specs = [pod_spec(body) for (kind, _), body in everything.items() if kind in ("Deployment", "CronJob", "Job")]
    assert len(specs) == 6
    assert {spec["containers"][0]["image"] for spec in specs} == {"registry.example.com/gpuledger:7"}
    assert not re.search("runAsUser|runAsGroup|fsGroup", json.dumps(specs)), "OpenShift assigns these"
    assert "gpuledger-database" not in json.dumps(specs)
    resources = pod_spec(everything["Deployment", "gpuledger"])["containers"][0]["resources"]
    assert resources == {"limits": {"memory": "2Gi"}, "requests": {"cpu": "100m", "memory": "256Mi"}}


def test_the_api_server_takes_every_object_and_its_pods_are_restricted(plane, everything, tmp_path):
    builtin = [body for body in everything.values() if not body["apiVersion"].startswith("monitoring.")]
    # The sandbox refuses a Job whose pods have gpuledger's own labels.
    builtin = [body for body in builtin if body["kind"] != "Job"]
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(builtin))
    done = plane.kubectl("apply", "--dry-run=server", "--warnings-as-errors", "-f", tmp_path / "all.yaml")
    assert len(done.stdout.splitlines()) == len(builtin)


def test_the_rules_and_dashboards_are_the_projects_own(everything):
    alerts = yaml.safe_load((MANIFESTS / "monitoring/alerts.yaml").read_text())
    assert everything["PrometheusRule", "gpuledger"]["spec"] == alerts
    maps = [body["data"] for (kind, _), body in everything.items() if kind == "ConfigMap" and "data" in body]
    assert maps == [{f"gpuledger-{path.name}": path.read_text()} for path in sorted((ROOT / "dashboards").iterdir())]
    selector = everything["ServiceMonitor", "gpuledger"]["spec"]["selector"]["matchLabels"]
    (endpoint,) = everything["ServiceMonitor", "gpuledger"]["spec"]["endpoints"]
    token = everything["Secret", endpoint["authorization"]["credentials"]["name"]]
    assert token["type"] == "kubernetes.io/service-account-token"
    for name in ("gpuledger", "gpuledger-batch"):
        assert selector.items() <= everything["Service", name]["metadata"]["labels"].items()


def test_behind_a_proxy_the_site_stays_on_loopback(everything):
    (block,) = blocks_under("tasks/site.md", "Behind a login, with Helm", "yaml")
    proxied = objects(yaml.safe_load(block))
    assert "GPULEDGER_UI_LISTEN_ADDRESS" not in variables(proxied["Deployment", "gpuledger-ui"])
    assert proxied["Service", "gpuledger-ui"]["spec"]["ports"][0]["targetPort"] == 4180
    assert variables(everything["Deployment", "gpuledger-ui"])["GPULEDGER_UI_LISTEN_ADDRESS"] == "0.0.0.0"


def test_the_only_hook_is_a_job_whose_account_is_installed(everything):
    """Argo CD looks for each hook that it made in the application's namespace, and creates hooks in no order."""
    (hook,) = (body for body in everything.values() if "helm.sh/hook" in body["metadata"].get("annotations", {}))
    assert (hook["kind"], hook["metadata"]["namespace"]) == ("Job", "gpuledger-system")
    assert ("ServiceAccount", pod_spec(hook)["serviceAccountName"]) in objects(None, "--no-hooks")


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"settings": {"reserveafter": "5m"}}, "reserveafter"),
        ({"settings": {"retention": "a year"}}, "retention"),
        ({"ui": {"enabled": True, "ingress": {"enabled": True, "host": "a"}}}, "needs a login"),
        ({"ui": {"enabled": True, "ingress": {"enabled": True, "host": "a", "hasLogin": True}}}, "networkPolicy"),
        ({"ui": {"enabled": True, "ingress": {"enabled": True}}}, "ui.ingress.host"),
        ({"prometheus": {"tokenFile": "/a"}}, "prometheus.url"),
        ({"batch": {"enabled": True}}, "batch.region"),
    ],
)
def test_a_wrong_value_is_named(values, named):
    done = template(values)
    assert (done.returncode, named in done.stderr) == (1, True)


def test_another_namespace_is_refused():
    assert "runs only in the namespace gpuledger-system, and not in gpus" in template(namespace="gpus").stderr


def test_a_packaged_chart_and_helm_3_render_the_same(everything, tmp_path):
    assert helm("lint", "--strict", "--namespace=gpuledger-system", "--kube-version=1.34.0", CHART).returncode == 0
    assert helm("package", CHART, "--destination", tmp_path).returncode == 0
    (package,) = tmp_path.iterdir()
    assert objects(EVERYTHING, chart=package, version=OLDEST_HELM) == everything


@pytest.mark.parametrize("heading", ["Amazon Managed Service for Prometheus", "Mimir, Thanos and others with a token"])
def test_the_documented_values_for_monitoring_render(heading):
    (block,) = blocks_under("integrations/prometheus.md", heading, "yaml")
    assert variables(objects(yaml.safe_load(block))["Deployment", "gpuledger"])["GPULEDGER_PROMETHEUS_URL"]


def test_one_version_stands_everywhere():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    images = {
        tag for path in MANIFESTS.rglob("*.yaml") for tag in re.findall(r"image: gpuledger:(.+)", path.read_text())
    }
    assert {chart["version"], chart["appVersion"], *images} == {version}


def test_the_workflow_passes_actionlint():
    folder = programs.install(("actionlint=1.7.12", "shellcheck"))
    command = [folder / "actionlint", f"-shellcheck={folder / 'shellcheck'}", *ROOT.glob(".github/workflows/*")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize(
    ("status", "health"),
    [
        ("nil", "Progressing"),
        ("{observedGeneration = 1}", "Progressing"),
        ("{observedGeneration = 2}", "Healthy"),
        ("{observedGeneration = 2, conditions = {{type = 'OverLimit', message = 'm'}}}", "Healthy"),
        ("{observedGeneration = 2, conditions = {{type = 'PoolMissing', message = 'm'}}}", "Degraded"),
    ],
)
def test_the_health_check_for_argo_cd(status, health):
    _, settings = map(yaml.safe_load, blocks_under("integrations/gitops.md", "Argo CD", "yaml"))
    (script,) = settings["data"].values()
    program = f"obj = {{metadata = {{generation = 2}}, status = {status}}} print((function() {script} end)().status)"
    done = subprocess.run([programs.install(("lua=5.4",)) / "lua", "-e", program], capture_output=True, text=True)
    assert done.stdout.strip() == health, done.stderr
