"""The pinned versions that the tests run on are those that pyproject.toml declares."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parent.parent
UNTESTED_EXTRAS = {"dev", "docs", "backbone"}  # the tools themselves, and what they leave out


def declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    optional = [line for name in extras.keys() - UNTESTED_EXTRAS for line in extras[name]]
    return [Requirement(line) for line in project["dependencies"] + optional]


def pins(file):
    lines = (ROOT / file).read_text().splitlines()
    pairs = [line.split("==") for line in lines if line and not line.startswith("#")]
    return {name: Version(version) for name, version in pairs}


def test_the_oldest_pins_are_the_declared_floors():
    oldest = pins("constraints-oldest.txt")
    for requirement in (r for r in declared() if "darwin" not in str(r.marker)):
        floors = [Version(s.version) for s in requirement.specifier if s.operator == ">="]
        assert floors == [oldest.get(requirement.name)], requirement


def test_the_usual_pins_are_within_the_declared_ranges():
    usual = pins("constraints.txt")
    for requirement in declared():
        assert usual[requirement.name] in requirement.specifier, requirement
