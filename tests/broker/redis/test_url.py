import pytest

from toolfleet_broker.redis.url import read_url

VERIFIED = {"ssl_cert_reqs": "required", "ssl_check_hostname": True}
SENTINELS = (("a", 26379), ("b", 26380))


@pytest.mark.parametrize(
    "text, expected",
    [
        ("redis://", {"nodes": (("localhost", 6379),), "db": 0, "tls": None, "login": {}}),
        (" redis://h:7000/3\r\n", {"nodes": (("h", 7000),), "db": 3}),
        ("REDIS://[::1]:7000?db=2", {"nodes": (("::1", 7000),), "db": 2}),
        ("redis://u:p%40ss;w@h", {"login": {"username": "u", "password": "p@ss;w"}}),
        ("redis://h?password=p", {"login": {"password": "p"}, "shown": "redis://h"}),
        ("valkey://:p@h/1", {"tls": None, "db": 1, "shown": "valkey://:***@h/1"}),
        ("redis://token@h", {"shown": "redis://:***@h"}),
        ("valkeys://h", {"tls": VERIFIED}),
        ("rediss://h?ssl_cert_reqs=CERT_REQUIRED", {"tls": VERIFIED}),
        (
            "rediss://h?ssl_cert_reqs=CERT_NONE",
            {"tls": {"ssl_cert_reqs": "none", "ssl_check_hostname": False}},
        ),
        ("rediss://h?ssl_check_hostname=false", {"tls": VERIFIED | {"ssl_check_hostname": False}}),
        ("redis://a:7000,b:7001", {"nodes": (("a", 7000), ("b", 7001)), "sentinel": False}),
        ("unix:///run/a@b.sock?db=2", {"socket_path": "/run/a@b.sock", "db": 2, "nodes": ()}),
        ("redis+socket:///run/r.sock?virtual_host=2", {"socket_path": "/run/r.sock", "db": 2}),
        ("sentinel://a,b:26380/main/2", {"nodes": SENTINELS, "master": "main", "db": 2}),
        ("sentinel://a;sentinel://b:26380", {"nodes": SENTINELS, "master": None, "db": 0}),
        (
            "sentinel://:p@a/1;sentinel://:p@b:26380/1?master_name=main&sentinel_password=s;",
            {"master": "main", "db": 1, "login": {"password": "p"}, "sentinel_login": {"password": "s"}},
        ),
        ("sentinels://a/main", {"sentinel": True, "tls": VERIFIED}),
        ("redis://h?health_check_interval=3&max_connections=1&decode_responses=true", {"db": 0}),
    ],
)
def test_a_url_is_read_as_its_own_client_reads_it(text, expected):
    url = read_url(text)
    assert {name: getattr(url, name) for name in expected} == expected


@pytest.mark.parametrize(
    "text, cause",
    [
        ("localhost:6379", "Write redis://"),
        ("amqp://:hunter2@h", "Write redis://"),
        ("redis://:hunter2@h:port", "Write redis://"),
        ("redis://:hunter2@h:70000", "Write redis://"),
        ("redis://:hunter2@h..example", "Write redis://"),
        ("redis://:hunter2@h/-1", "Write redis://"),
        ("redis://:hunter2@h/0/1", "Write redis://"),
        ("redis://:hunter2@h;sentinel://b", "Write redis://"),
        ("unix://", "Write redis://"),
        ("redis://:x?hunter2=1@h", "percent-encode"),
        ("redis://:hunter2#x@h", "percent-encode"),
        ("redis://:hunter2@h?pasword=hunter2", "unknown option 'pasword'"),
        ("redis://:hunter2@h?ssl=true", "start it with rediss://"),
        ("redis://:hunter2@h?ssl_cert_reqs=required", "start it with rediss://"),
        ("rediss://:hunter2@h?ssl_cert_reqs=yes", "must be CERT_REQUIRED"),
        ("rediss://:hunter2@h?ssl_ca_certs=no.pem", "'no.pem', which is missing"),
    ],
)
def test_a_bad_url_is_one_line_that_names_the_cause_and_no_password(text, cause):
    with pytest.raises(ValueError, match=cause) as raised:
        read_url(text)
    assert "hunter2" not in str(raised.value) and "\n" not in str(raised.value)
    assert raised.value.__suppress_context__
