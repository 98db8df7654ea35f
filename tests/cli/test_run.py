import json
import os
import pty
import subprocess

import pytest

from tests.processes import TOOLFLEET, free_port, wait_until
from tests.tools import call
from toolfleet.cli.call_files import read_call_file

CALLS = [call("add", a=1, b=2), call("echo", value="é")]
LINES = "\n".join(json.dumps(each, ensure_ascii=False) for each in CALLS)


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(CALLS, indent=2).encode(),
        LINES.encode(),
        f"\n{LINES}\n\n".replace("\n", "\r\n").encode("utf-8-sig"),
        LINES.encode("utf-16"),
        "\n".join(json.dumps(each, indent=2) for each in CALLS).encode(),
        json.dumps({"choices": [{"message": {"role": "assistant", "tool_calls": CALLS}}]}).encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "calls").write_bytes(data)
    assert read_call_file(str(tmp_path / "calls"), 10_000) == CALLS


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "holds no tool calls"),
        (b'{"name": "a"}\n{"name": "b",}', "line 2, column"),
        (LINES.encode("cp1252"), "save it as UTF-8"),
        (b'{"hello": 1}', "expected a list of tool calls"),
        (b"[" * 5000, "recursion|Expecting value"),
        (b" " * 10_001, "over the limit"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, data, cause):
    (tmp_path / "calls").write_bytes(data)
    with pytest.raises(ValueError, match=cause):
        read_call_file(str(tmp_path / "calls"), 10_000)


def test_run_prints_json_for_a_pipe_and_exits_by_the_results(served):
    good = served.cli("run", "-", "--json", input=LINES)
    assert (good.returncode, [result["value"] for result in json.loads(good.stdout)]) == (0, [3, "é"])
    mixed = served.cli("run", "-", input=f"7\n{json.dumps(call('echo', value=chr(27) + '[2J[bold]'))}")
    assert mixed.returncode == 1
    assert "names no tool" in mixed.stdout and "\\x1b[2J[bold]" in mixed.stdout


def test_run_needs_no_set_up_with_tools_and_denies_what_nobody_can_approve(site):
    (site.folder / "calls.json").write_text(json.dumps([CALLS[0], call("refund", order_id="A", amount=500)]))
    url = f"redis://127.0.0.1:{free_port()}"
    done = site.cli("run", "calls.json", "--tools", "tests.tools:registry", "--json", url=url)
    assert [result["status"] for result in json.loads(done.stdout)] == ["ok", "denied"]


def test_errors_are_one_line_with_their_exit_code(site):
    missing = site.cli("run", "nothing.json")
    down = site.cli(
        "run", "-", input=LINES, url=f"redis://:hunter2@127.0.0.1:{free_port()}", connect_timeout=0.2
    )
    late = site.cli("run", "-", "--wait", 0.1, "--key", "k", input=LINES)
    assert [(done.returncode, done.stderr.count("\n")) for done in (missing, down, late)] == [
        (2, 1),
        (3, 1),
        (6, 1),
    ]
    assert "hunter2" not in down.stderr and "no worker is running" in late.stderr
    site.fleet().submit(CALLS, key="k").cancel()


def test_status_shows_workers_and_each_tools_last_minute(site):
    site.worker("tests.tools:registry", "--name", "one@host")
    fleet = site.fleet()
    fleet.run([call("add", a=1, b=1)] * 3 + [call("misbehave", how="bare")])
    wait_until(lambda: sum(tool.attempts for tool in fleet.status().tools) == 4)
    status = json.loads(site.cli("status", "--json").stdout)
    counts = {tool["name"]: (tool["attempts"], tool["errors"]) for tool in status["tools"] if tool["p50"]}
    assert counts == {"add": (3, 0), "misbehave": (1, 1)}
    assert "one@host" in site.cli("status").stdout
    assert site.cli("doctor").returncode == 0


def test_the_demo_shows_progress_and_asks_on_a_terminal(site):
    ours, theirs = pty.openpty()
    env = site.env() | {"TERM": "xterm", "COLUMNS": "160"}
    with subprocess.Popen([*TOOLFLEET, "demo"], stdin=theirs, stdout=theirs, stderr=theirs, env=env) as demo:
        os.close(theirs)
        shown = b""
        while b"[y/N]" not in shown:
            shown += os.read(ours, 4096)
        os.write(ours, b"n\n")
        while b"refused on the terminal" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert demo.returncode == 0
    assert all(word in shown for word in (b"awaiting_approval", b"timeout", b"refunded 15.00"))


def test_ping_finds_a_running_worker_by_its_host_or_name(site):
    assert site.cli("ping").returncode == 1
    worker = site.worker("tests.tools:registry", "--name", "desk")
    assert [site.cli("ping", name).returncode for name in ("desk", "other")] == [0, 1]
    assert worker.stop() == 0
    assert site.cli("ping", "desk").returncode == 1
