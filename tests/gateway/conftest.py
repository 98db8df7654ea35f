import pytest

from tests.gateway.gateways import Gateway


@pytest.fixture(scope="session")
def _gateway(_served_site):
    return Gateway(_served_site)


@pytest.fixture
def gateway(_gateway, fleet):
    """One gateway process in front of the shared worker. Batches that are left paused are cancelled."""
    logged = len(_gateway.process.log)
    yield _gateway
    _gateway.close_clients()
    for batch_id in {approval.batch_id for approval in fleet.approvals.pending()}:
        fleet.batch(batch_id).cancel()
    assert '"level": "error"' not in _gateway.process.log[logged:]


@pytest.fixture
def producer(gateway):
    return gateway.client("submit")


@pytest.fixture
def desk(gateway):
    return gateway.client("approve")
