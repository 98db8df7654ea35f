import jsonschema

from tests.gateway.gateways import approval_of, refund, submit
from tests.tools import call


def test_real_answers_match_the_document(producer, desk, fleet):
    document = producer.get("/openapi.json").json()
    waiting = submit(producer, refund(), call("echo"))["id"]
    ended = submit(producer, call("flaky", failures=1, retry_after=0), call("nope"), retries=1, wait=30)["id"]
    approval = approval_of(fleet, waiting).id
    asked = [(producer, "/v1/batches/{id}", each) for each in (waiting, ended)]
    asked += [(desk, "/v1/batches/{id}/timeline", each) for each in (waiting, ended)]
    asked += [(desk, path, approval) for path in ("/v1/approvals", "/v1/approvals/{id}", "/v1/status")]
    for client, path, id in asked:
        described = document["paths"][path]["get"]["responses"]["200"]["content"]["application/json"]
        answer, name = client.get(path.format(id=id)).json(), described["schema"]["$ref"].rpartition("/")[2]
        jsonschema.validate(answer, described["schema"] | {"components": document["components"]})
        assert answer.keys() == document["components"]["schemas"][name]["properties"].keys()
