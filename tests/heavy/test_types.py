"""The examples and a user's program, under strict mypy and strict pyright."""

import json
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from tests.data import ROOT

TYPED = Path(__file__).parent / "typed"
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))


def output_of(folder, *command):
    ended = subprocess.run([sys.executable, "-m", *command], cwd=folder, capture_output=True, text=True)
    assert ended.returncode in (0, 1) and ended.stdout, ended.stdout + ended.stderr
    return ended.stdout


def mypy(folder):
    for line in output_of(folder, "mypy", "--strict", "--output=json", ".").splitlines():
        if (found := json.loads(line))["severity"] == "error":
            yield found["file"], found["line"], found["message"]


def pyright(folder):
    (folder / "pyrightconfig.json").write_text(json.dumps({"typeCheckingMode": "strict"}))
    report = json.loads(output_of(folder, "pyright", "--outputjson", "--pythonpath", sys.executable))
    for found in report["generalDiagnostics"]:
        yield found["file"], found["range"]["start"]["line"] + 1, found["message"]


@pytest.fixture(scope="module", params=[mypy, pyright])
def errors(request, tmp_path_factory):
    """Each file's errors by line. The files are outside the project, and see toolfleet as it is installed."""
    folder = tmp_path_factory.mktemp("typed")
    for path in (*EXAMPLES, *TYPED.glob("*.py")):
        shutil.copy(path, folder)
    by_file = defaultdict(dict)
    for file, line, message in request.param(folder):
        by_file[Path(file).name][line] = message
    return by_file


@pytest.mark.timeout(300)
@pytest.mark.parametrize("name", ["program.py", *(path.name for path in EXAMPLES)])
def test_a_correct_program_passes(errors, name):
    assert errors[name] == {}


@pytest.mark.timeout(300)
def test_each_mistake_is_caught(errors):
    lines = dict(enumerate((TYPED / "mistakes.py").read_text().splitlines(), start=1))
    caught = [lines[number] for number in sorted(errors["mistakes.py"])]
    assert caught == [line for line in lines.values() if line.endswith("# wrong")]
