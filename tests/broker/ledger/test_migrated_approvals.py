import json
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from tests.processes import TOOLFLEET, Site, Worker
from tests.released import unpack_release

STORY = "format_1_approvals_story"


def test_old_approvals_are_found_and_run_only_what_their_approver_saw(redis_server, tmp_path):
    shutil.copy(Path(__file__).with_name(f"{STORY}.py"), tmp_path)
    with closing(Site(redis_server.url, tmp_path)) as site:
        env = site.env() | {"PYTHONPATH": unpack_release(tmp_path / "release")}
        old = Worker([*TOOLFLEET, "worker", f"{STORY}:tools"], tmp_path / "old.log", env, tmp_path)
        site.workers.append(old.wait_ready())
        printed = subprocess.check_output([sys.executable, f"{STORY}.py"], env=env, cwd=tmp_path, timeout=60)
        old.stop()

        fleet = site.fleet()
        batch, approvals = fleet.batch(json.loads(printed)), fleet.approvals
        mine = {"identity": "user-1", "session_id": "chat-1", "batch_id": batch.id}
        (denied,) = approvals.history("label", by="desk-1", status="denied", since=1, text="unwanted", **mine)
        assert [(vote.by, vote.decision, vote.reason) for vote in denied.votes] == [("desk-1", "deny", "no")]
        assert approvals.count(**mine) == 3

        site.worker(f"{STORY}:tools")
        for approval in approvals.pending():
            approval.approve(by="desk-2")
        batch.wait_until_blocked(30)
        again = {each.tool: each for each in approvals.pending()}
        assert {tool: each.revealed().arguments for tool, each in again.items()} == {
            "unlock": {"pin": "1234"},
            "send": {"transfer": {"amount": 5, "payee": "acct-9"}},
        }
        assert approvals.history("unlock")[0].outcome.status == "paused"
        for approval in again.values():
            approval.approve(by="desk-2")
        assert [result.value for result in batch.wait(30)[:3]] == ["1234", "acct-9", list("abcdef")]
