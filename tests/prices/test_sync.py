"""`gpuledger prices sync`, against a server on loopback."""

import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml
from pytest import approx

from gpuledger.bundled import MANIFESTS
from gpuledger.formats.sheets import IMPORT
from tests.prices.machines import CASES, google, gpus, occupy, p5

AWS, GCP = ((CASES / name).read_text() for name in ("aws.csv", "gcp.csv"))


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        body = self.server.files.get(path, "").encode()
        if path == "/silent":
            self.server.closing.wait()
            return
        self.send_response(302 if path in ("/moved", "/loop") else 200 if path in self.server.files else 404)
        self.send_header("Location", "/aws" if path == "/moved" else path)
        self.send_header("Content-Length", str(len(body) + 100 * (path == "/cut")))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Publisher) as server:
        server.files, server.closing = {"/aws": AWS, "/gcp": GCP}, threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def sync(server, gpuledger):
    def run(*flags, path="/aws"):
        done = gpuledger("prices", "sync", server.url + path, *flags)
        assert done.code == 0, done.err
        return done

    return run


def hourly_prices(history):
    """What each task paid by the hour yesterday, and what it pays at this moment."""
    now = datetime.now(UTC)
    query = "SELECT id, cost / hours FROM gpuledger.costs_between(:since, :until) WHERE id IS NOT NULL"
    past = dict(history.sql(query, since=now - timedelta(days=2), until=now - timedelta(days=1)))
    return past, dict(history.sql(query, since=now, until=now + timedelta(days=1)))


def test_a_sync_takes_only_the_recorded_kinds_and_dates_each_change(history, server, sync, gpuledger):
    assert "nothing to follow" in sync().err
    occupy(history, None, a=p5("us-east-1a", "use1-az1"), g5={}, n1=google("n1-standard-8", **gpus("T4", 4)))
    assert sync(server.url + "/gcp", path="/moved").out == "Added 3 prices, and recorded 0 changes.\n"
    assert sync(CASES / "gcp.csv").out == "Added 0 prices, and recorded 0 changes.\n"
    server.files["/aws"] = AWS.replace("3.290000", "4.5")
    changed = sync()
    assert changed.out == "Added 0 prices, and recorded 1 change.\n"
    assert "last price holds: n1-standard-8 (us-central1, on-demand, 4 T4s)" in changed.err
    before = {"a": 3.29, "g5": 1.212, "n1": 1.78}
    assert hourly_prices(history) == (approx(before), approx(before | {"a": 4.5}, rel=0.04))
    listed = gpuledger("prices", "list", "-o", "json").json
    assert [(row["source"], row["valid_from"] is None) for row in listed] == [("sync", True)] * 3 + [("sync", False)]
    sync("--replace")
    assert hourly_prices(history)[0] == approx({"a": 4.5, "g5": 1.212, "n1": None})


def test_the_past_keeps_its_price_when_zones_part_and_agree_again(history, server, sync):
    occupy(history, None, n1=google("n1-standard-8", capacity_type="spot", **gpus(None, 0)))
    for a, b in (("0.08", "0.08"), ("0.09", "0.08"), ("0.07", "0.07")):
        server.files["/gcp"] = GCP.replace("-a,0.38,0.08", f"-a,0.38,{a}").replace("-b,0.38,0.08", f"-b,0.38,{b}")
        sync(path="/gcp")
        assert hourly_prices(history) == (approx({"n1": 0.08}), approx({"n1": float(a)}, rel=0.04))


def test_a_history_keeps_its_own_dates_and_is_added_to(history, server, sync):
    occupy(history, 2, a=p5("us-east-1a"))
    text = (CASES / "spot-history.json").read_text()
    server.files["/aws"] = text.replace('"Linux/UNIX"', '"SUSE Linux"', 1)
    sync()
    assert history.costs() == {"a": approx(2 * 3.29)}
    server.files["/aws"] = text
    assert [sync().out for _ in range(2)] == [f"Added 0 prices, and recorded {n}.\n" for n in ("1 change", "0 changes")]
    assert history.costs() == {"a": approx(3.29 + 4)}


def test_an_imported_price_wins_however_general_and_a_list_imported_again_stays_followed(
    history, server, sync, gpuledger, tmp_path
):
    occupy(history, None, a=p5("us-east-1a", "use1-az1"), g5={})
    history.price(2, "p5.48xlarge")
    assert "Your imported prices still win: p5.48xlarge (anywhere)." in sync().err
    (tmp_path / "list.csv").write_text(gpuledger("prices", "list", "-o", "csv").out)
    assert "Left out 2 rows" in gpuledger("prices", "import", tmp_path / "list.csv", "--replace").err
    server.files["/aws"] = AWS.replace("3.290000", "4.5").replace("1.212", "1.1")
    sync()
    assert hourly_prices(history) == (approx({"a": 2, "g5": 1.212}), approx({"a": 2, "g5": 1.1}, rel=0.04))


def test_an_imported_catalog_applies_from_now_and_to_the_past_only_where_that_had_no_price(
    history, sync, gpuledger, tmp_path
):
    def load(text):
        (tmp_path / "vms.csv").write_text(text)
        return gpuledger("prices", "import", tmp_path / "vms.csv").err

    occupy(history, None, a=p5("us-east-1a", "use1-az1"), own=p5("us-east-1a", capacity_type="on-demand"))
    history.price(40, "p5.48xlarge", "us-east-1", "on-demand")
    load(AWS.replace("g5.2xlarge", "g5.4xlarge"))
    occupy(history, None, g5={}, later={"instance_type": "g5.4xlarge"})
    assert "still win: p5.48xlarge (us-east-1, on-demand)." in load(AWS.replace("3.290000", "4.5"))
    past = {"a": 3.29, "own": 40, "g5": 1.212, "later": 1.212}
    assert hourly_prices(history) == (approx(past), approx(past | {"a": 4.5}, rel=0.04))
    sync()
    assert hourly_prices(history) == (approx(past), approx(past, rel=0.04))


def test_a_sync_that_fails_changes_nothing_and_shows_no_secret(history, server, sync, gpuledger, monkeypatch):
    monkeypatch.setattr("gpuledger.download.SILENCE_SECONDS", 1)
    occupy(history, g5={})
    sync()
    before = gpuledger("prices", "list").out
    server.files |= {"/aws": AWS.replace("1.212", "9"), "/cut": GCP, "/page": "<html>", "/empty": ""}
    server.files |= {"/bad": GCP.replace("0.38", "?"), "/large": GCP + " " * IMPORT.max_bytes}
    causes = {
        "/gone": "HTTP 404",
        "/cut": "cut short",
        "/loop": "redirects",
        "/silent": "too long",
        "/page": "web page",
        "/empty": "no column",
        "/bad": "Line 9",
        "/large": "larger than",
    }
    login = server.url.replace("//", "//user:hunter2@")
    addresses = {f"{login}{path}?token=hunter2": cause for path, cause in causes.items()}
    addresses |= {login.replace("http", "ftp"): "not an http", login.replace("http", "https"): "no connection"}
    for address, cause in addresses.items():
        done = gpuledger("prices", "sync", "--replace", server.url + "/aws", address)
        assert (done.code, cause in done.err, "hunter2" in done.err) == (1, True, False), done.err
    assert gpuledger("prices", "list").out == before


def test_the_cronjobs_command_follows_each_catalog_in_its_variable(history, server, gpuledger, monkeypatch):
    cronjob = yaml.safe_load((MANIFESTS / "components/price-sync/cronjob.yaml").read_text())
    [container] = cronjob["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    [variable] = [each for each in container["env"] if "value" in each]
    clouds = [address.split("/")[-2] for address in variable["value"].split()]
    server.files["/azure"] = (CASES / "azure.csv").read_text()
    monkeypatch.setenv(variable["name"], " ".join(f"{server.url}/{cloud}" for cloud in clouds))
    azure = {"instance_type": "Standard_NC4as_T4_v3", "region": "eastus"}
    occupy(history, g5={}, g2=google("g2-standard-24", **gpus("L4", 2)), azure=azure)
    assert gpuledger(*container["args"]).code == 0
    assert history.costs() == approx({"g5": 1.212, "g2": 2, "azure": 0.53})
