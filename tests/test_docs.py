"""Runs the manual's examples, a page at a time, in an empty folder beside a real Redis.

A fence with `title="name"` is saved as that file. A `python` fence runs, and shares its variables with the
page's others; the comment after a `print(...)` is what it must print. A `sh run` fence runs in the shell.
"""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.data import ROOT
from tests.processes import RedisServer, clean_env

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*) ?(.*)\n((?s:.*?))^```$", re.MULTILINE)


def steps(page):
    for language, info, text in FENCE.findall(page.read_text()):
        if title := re.fullmatch(r'title="(.+)"', info):
            yield f"__import__('pathlib').Path({title[1]!r}).write_text({text!r})"
        elif language == "python":
            yield text
        elif info == "run":
            yield f"__import__('subprocess').run(['sh', '-ec', {text!r}], check=True)"


@pytest.mark.parametrize("page", [page for page in PAGES if any(steps(page))], ids=lambda page: page.name)
def test_the_examples_run_and_print_what_they_say(page, tmp_path):
    script, output = "\n".join(steps(page)), tmp_path / "output"
    (tmp_path / "page.py").write_text(script)
    server = RedisServer(tmp_path / "redis")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = clean_env(TOOLFLEET_URL=server.url, PATH=path, PYTHONPATH="")
    with output.open("w") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        example = subprocess.Popen(
            [sys.executable, "page.py"], cwd=tmp_path, env=env, start_new_session=True, **streams
        )
    try:
        assert example.wait(100) == 0, output.read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(example.pid, signal.SIGKILL)
        server.kill()
    for said in re.findall(r"^ *print\(.*\)  # (.+)$", script, re.MULTILINE):
        assert said in output.read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", FENCE.sub("", page.read_text())):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)$", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_every_setting_and_public_name_is_in_the_manual():
    import toolfleet
    from toolfleet_broker.settings import Settings

    settings, manual = (ROOT / "docs/settings.md").read_text(), "".join(page.read_text() for page in PAGES)
    assert [name for name in Settings.__struct_fields__ if f"`{name}`" not in settings] == []
    assert [name for name in toolfleet.__all__ if not re.search(rf"\b{name}\b", manual)] == []
