import pytest
import redis

from tests.processes import Site, wait_until
from toolfleet import Fleet, FleetUnavailable, ToolfleetError, celery_app

LOGIN = """
import pathlib, redis

def password():
    return pathlib.Path(__file__).with_name("token").read_text()

class Provider(redis.CredentialProvider):
    def get_credentials(self):
        return "fleet", password()

def nothing():
    return None

TOKEN = "a string"
"""


@pytest.fixture
def login(tmp_path):
    (tmp_path / "login.py").write_text(LOGIN)
    file = (tmp_path / "login.py").rename(tmp_path / f"login_{tmp_path.name}.py")
    return str(file)


def test_every_connection_goes_on_when_the_password_rotates(start, login, tmp_path):
    server = start("--user", "default", "on", ">admin", "~*", "&*", "+@all")
    admin = redis.Redis("127.0.0.1", server.port, password="admin")

    def rotate(token):
        admin.execute_command("ACL", "SETUSER", "fleet", "on", f">{token}", "~*", "&*", "+@all")
        (tmp_path / "next").write_text(token)
        (tmp_path / "next").replace(tmp_path / "token")
        admin.execute_command("ACL", "SETUSER", "fleet", "resetpass", f">{token}")
        admin.client_kill_filter(user="fleet")

    rotate("first-token")
    site = Site(f"redis://fleet@127.0.0.1:{server.port}/0", tmp_path)
    try:
        worker = site.worker(credential_provider=f"{login}:Provider", runners=1)
        fleet, call = site.fleet(credential_provider=f"{login}:password"), {"name": "echo"}
        assert fleet.run([call])[0].ok
        rotate("second-token")
        assert fleet.run([call])[0].ok
        assert fleet.signature(call).delay().get(timeout=60)["status"] == "ok"
        app = celery_app([], site.url, namespace=site.namespace, credential_provider=f"{login}:password")
        wait_until(lambda: app.control.ping(limit=1))
        assert "-token" not in worker.log
    finally:
        site.close()


@pytest.mark.parametrize(
    "name, cause", [("password", "failed: FileNotFoundError"), ("nothing", "a NoneType")]
)
def test_a_provider_that_fails_is_named(redis_server, login, name, cause):
    url = f"{redis_server.url}?credential_provider={login}:{name}"
    with Fleet(url, connect_timeout=0.5) as fleet, pytest.raises(FleetUnavailable, match=cause):
        fleet.status()


@pytest.mark.parametrize("name, cause", [("TOKEN", "must be a redis.Cred"), ("pasword", "did you mean")])
def test_what_is_no_provider_is_refused_at_once(redis_server, login, name, cause):
    with pytest.raises((ValueError, ToolfleetError), match=cause):
        Fleet(redis_server.url, credential_provider=f"{login}:{name}")
