"""What only a browser can show: self-refresh, the keyboard, the layout, and that no name runs as code."""

import itertools
from urllib.parse import urlencode

import pytest
from selenium.webdriver import ActionChains, Keys

from tests.support.waiting import consistently, eventually
from tests.web.browser import set_screen, text
from tests.web.crowd import LONG_NAME
from tests.web.visiting import HOSTILE, hours_ago, ledger, serving

PAGES = (
    "",
    "runs",
    "user?id=id-1",
    "usage?by=project,user,label:app&idle=share&compare=true&since=this-month",
    "demand",
    "run?id=sweep-42&by=machine",
    "pod?id=hostile",
    "machine?id=n1",
    f"search?{urlencode({'q': HOSTILE})}",
)
NODE = "ip-10-128-214-113.ap-southeast-2.compute.internal"
numbers = itertools.count()


@pytest.fixture(scope="module")
def history(browser, module_database_url):
    with ledger(module_database_url) as history:
        history.node("n1", hours_ago(2))
        hostile = dict.fromkeys(("username", "project", "run_id"), HOSTILE)
        history.task("hostile", "n1", hours_ago(1), pod_name="long" * 60, **hostile)
        history.person("id-1", "Maximiliane Öztürk-Featherstonehaugh")
        history.node(NODE, hours_ago(2), instance_id="i-0123456789abcdef0")
        long = dict.fromkeys(("project", "workflow", "step"), LONG_NAME) | {"username": "id-1", "run_id": "sweep-42"}
        history.task("long-1", NODE, hours_ago(1), pod_name=f"{LONG_NAME}-1", **long)
        history.task("long-2", NODE, hours_ago(1), hours_ago(0.5), state="failed", reason="OOMKilled", **long)
        history.price(2)
        for number in range(30):
            history.task(f"done-{number}", NODE, hours_ago(2), hours_ago(1 + number / 99), map_index=number, **long)
        yield history


@pytest.fixture(scope="module")
def site(history, module_database_url):
    with serving("--refresh=1s", GPULEDGER_DATABASE_URL=module_database_url) as running:
        yield running


@pytest.fixture
def now(browser, site):
    set_screen(browser)
    browser.get(site.url)
    return browser


def press(browser, *keys):
    ActionChains(browser).send_keys(*keys).perform()


def focused(browser):
    return browser.switch_to.active_element


def tab_to(browser, label):
    for _ in range(60):
        press(browser, Keys.TAB)
        if browser.execute_script("return document.activeElement.innerText") == label:
            return
    pytest.fail(f"Tab never reaches {label}")


def start_task(history):
    name = f"new-{next(numbers)}"
    history.task(name, "n1", hours_ago(0))
    return f"pod-{name}"


def test_a_refresh_leaves_a_half_typed_search_alone(now, history):
    press(now, "/", "sweep-")
    name = start_task(history)
    eventually(lambda: name in text(now, "#running"))
    press(now, "42", Keys.ENTER)
    eventually(lambda: now.title.startswith("Run sweep-42"))


def test_the_part_with_the_keyboard_focus_is_held_until_it_leaves(now, history):
    tab_to(now, HOSTILE)
    link, tiles = focused(now), text(now, ".tiles")
    name = start_task(history)
    eventually(lambda: text(now, ".tiles") != tiles)
    assert focused(now) == link
    assert name not in text(now, "#running")
    assert text(now, "#refresh-note")
    press(now, "/")
    eventually(lambda: name in text(now, "#running"))


def test_it_can_be_paused(now, history):
    tab_to(now, "Pause")
    press(now, Keys.SPACE)
    name = start_task(history)
    consistently(lambda: name not in text(now, "#running"), seconds=3, interval=0.3)
    press(now, Keys.SPACE)
    eventually(lambda: name in text(now, "#running"))


def test_it_says_when_it_is_out_of_date_and_recovers(now):
    network = {"latency": 0, "download_throughput": -1, "upload_throughput": -1}
    now.set_network_conditions(offline=True, **network)
    try:
        eventually(lambda: "out of date" in text(now, "#refresh-note"))
    finally:
        now.delete_network_conditions()
    eventually(lambda: text(now, "#refresh-note"), "")


@pytest.mark.parametrize("address", PAGES)
def test_a_page_fits_a_phone_and_loads_only_its_own_files(browser, site, address):
    set_screen(browser, 360, 700)
    browser.get_log("browser")
    browser.get(site.url + address)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map(each => each.name)")
    assert {name.startswith(site.url) for name in loaded} == {True}
    assert browser.get_log("browser") == []  # A breach of the Content-Security-Policy would be logged.
    assert browser.execute_script("return document.images.length") == 1


@pytest.mark.parametrize("width", [1280, 360])
def test_with_long_names_no_column_is_off_the_screen(browser, site, width):
    set_screen(browser, width, 700)
    hidden = "return [...document.querySelectorAll('.scroll')].map(each => each.scrollWidth - each.clientWidth)"
    for address in ("runs", "run?id=sweep-42", f"machine?id={NODE}", "user?id=id-1"):
        browser.get(site.url + address)
        assert set(browser.execute_script(hidden)) == {0}, address
    assert NODE in text(browser, "#running")
    browser.get(site.url + "runs")
    assert browser.find_element("css selector", "tbody tr").rect["y"] < 500, "the filters fill the first screen"


@pytest.mark.parametrize("period", ["since=24h", "month=2025-03"])
def test_a_filter_keeps_the_period(browser, site, period):
    set_screen(browser)
    browser.get(f"{site.url}runs?{period}")
    browser.find_element("name", "user").send_keys("user-a", Keys.ENTER)
    eventually(lambda: browser.current_url, f"{site.url}runs?{period}&user=user-a&project=&workflow=")


def test_it_follows_the_dark_setting(now):
    def brightness(colour):
        return int(now.find_element("tag name", "body").value_of_css_property(colour).split(",")[1])

    assert brightness("background-color") > 200 > 60 > brightness("color")
    set_screen(now, scheme="dark")
    assert brightness("color") > 200 > 60 > brightness("background-color")
