"""A batch is submitted from outside Python, paused, approved in the browser, and gathered."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.data import ROOT
from tests.gateway.console.pages import button
from tests.gateway.gateways import Gateway, submit
from tests.processes import TOOLFLEET, Site, Worker, clean_env, wait_until
from tests.tools import call


@pytest.fixture(scope="module")
def shop(redis_server, tmp_path_factory):
    site = Site(redis_server.url, tmp_path_factory.mktemp("shop"))
    try:
        worker = site.worker("toolfleet.demo_shop:registry", wait=False)
        gateway = Gateway(site)
        worker.wait_ready()
        yield gateway
        gateway.close_clients()
    finally:
        site.close()


@pytest.mark.parametrize(("program", "script"), [("sh", "client.sh"), ("node", "client.mjs")])
def test_an_example_client_gets_its_results_after_an_approval_in_the_browser(page, shop, program, script):
    page.goto(f"{shop.url}/#token={shop.client('approve').token}")
    env = clean_env(TOOLFLEET_GATEWAY=shop.url, TOOLFLEET_TOKEN=shop.client("submit").token, no_proxy="*")
    with subprocess.Popen(
        [program, ROOT / "examples/http" / script], env=env, stdout=subprocess.PIPE
    ) as client:
        try:
            expect(page.get_by_role("article")).to_contain_text("customer-7")
            assert client.poll() is None
            button(page, "Approve").click()
            printed = json.loads(client.communicate(timeout=60)[0])
        finally:
            client.kill()
    order, refund = printed["results"] if program == "sh" else printed
    assert "delivered" in order["content"]
    assert refund["content"] == "refunded 250.00 on A-1001"


def test_the_web_demo_is_decided_in_the_console(page, tmp_path):
    demo = Worker([*TOOLFLEET, "demo", "--web"], tmp_path / "log", clean_env(), tmp_path)
    try:
        page.goto(wait_until(lambda: re.search(r"http://\S+#token=\S+", demo.log))[0])
        button(page, "Approve").click()
        assert "token" not in page.url
        wait_until(lambda: "refunded 250.00" in demo.log)
        assert demo.stop(signal.SIGINT) == 0
        assert "Traceback" not in demo.log
    finally:
        demo.kill()


def test_the_reference_alone_gets_a_developer_to_a_first_result(page, shop):
    page.goto(f"{shop.url}/docs")
    expect(page.locator("#start .command code")).to_have_count(4)
    *commands, _ = page.locator("#start .command code").all_text_contents()
    env = shop.site.env() | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "*"}
    ran = subprocess.run(["sh", "-ec", "\necho\n".join(commands)], env=env, capture_output=True, text=True)
    tools, batch = map(json.loads, ran.stdout.split("\n")[1:])
    assert "find_order" in [tool["function"]["name"] for tool in tools]
    assert batch["results"][0]["value"]["status"] == "delivered"


def test_a_stock_event_source_stops_once_its_batch_is_done(page, shop):
    producer = shop.client("submit")
    batch = submit(producer, call("find_order", order_id="A-1"))
    page.goto(f"{shop.url}/docs")
    page.set_extra_http_headers({"authorization": f"Bearer {producer.token}"})  # As a proxy would add it.
    listen = """(path) => new Promise((resolve) => {
        const [source, names] = [new EventSource(path), []];
        for (const name of ["result", "done"]) source.addEventListener(name, () => names.push(name));
        source.onerror = () => source.readyState === EventSource.CLOSED && resolve(names);
    })"""
    assert page.evaluate(listen, f"/v1/batches/{batch['id']}/events") == ["result", "done"]
