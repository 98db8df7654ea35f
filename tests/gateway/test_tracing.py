import json

from tests.gateway.gateways import Gateway, submit
from tests.processes import wait_until
from tests.tools import call
from tests.worker.test_process import TRACED

TRACE, SPAN = "1a" * 16, "2b" * 8


def test_spans_join_the_trace_in_the_request_and_a_malformed_one_is_ignored(site):
    (site.folder / "traced.py").write_text(TRACED)
    worker, gateway = site.worker("traced:registry", wait=False), Gateway(site)
    worker.wait_ready()
    with gateway.client("submit") as producer:
        for traceparent in (f"00-{TRACE}-{SPAN}-01", "nonsense"):
            producer.headers.update({"traceparent": traceparent, "tracestate": "shop=7"})
            assert submit(producer, call("add", a=1, b=2), wait=30)["results"][0]["value"] == 3
    spans = site.folder / "spans"
    wait_until(lambda: spans.read_text().count("\n") == 2)
    joined, alone = map(json.loads, spans.read_text().splitlines())
    assert (joined["context"]["trace_id"], joined["parent_id"]) == (f"0x{TRACE}", f"0x{SPAN}")
    assert "shop" in joined["context"]["trace_state"]
    assert alone["parent_id"] is None
