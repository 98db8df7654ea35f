import tomllib

from packaging.requirements import Requirement
from packaging.version import Version

from tests.data import ROOT

PYPROJECT = (ROOT / "pyproject.toml").read_text()
PROJECT = tomllib.loads(PYPROJECT)["project"]
EXTRAS = PROJECT["optional-dependencies"]


def versions(lines, operator):
    return {
        requirement.name: Version(each.version)
        for requirement in map(Requirement, lines)
        for each in requirement.specifier
        if each.operator == operator
    }


def test_each_floor_is_the_version_that_is_tested():
    floors = versions([*PROJECT["dependencies"], *EXTRAS["serve"], *EXTRAS["otel"]], ">=")
    lines = (ROOT / "constraints-lowest.txt").read_text().splitlines()
    pins = versions([line for line in lines if not line.startswith("#")], "==")
    assert floors == {name: pins.get(name) for name in floors}


def test_each_cap_has_its_reason():
    for line in [*PROJECT["dependencies"], *(line for lines in EXTRAS.values() for line in lines)]:
        if "<" in line:
            assert f'"{line}",  # ' in PYPROJECT
