"""pyproject.toml declares every package that is imported."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
PACKAGES = ("fedmental", "lightning_modules", "strategies")


def imported_by(folders):
    names = set()
    for file in (file for folder in folders for file in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.add(node.module.partition(".")[0])
    return names - sys.stdlib_module_names - {*PACKAGES, *folders}


def test_what_is_imported_is_declared():
    providers = packages_distributions()
    needed = PROJECT["dependencies"]
    for folders, requirements in (
        (PACKAGES, needed),
        (("tests", "benchmarks"), needed + PROJECT["optional-dependencies"]["dev"]),
    ):
        declared = {canonicalize_name(Requirement(one).name) for one in requirements}
        undeclared = {
            name
            for name in imported_by(folders)
            if not declared & set(map(canonicalize_name, providers.get(name, [name])))
        }
        # The benchmarks' peers are installed by hand.
        assert undeclared <= ({"pfl", "sentence_transformers"} if "tests" in folders else set())


def test_every_dependency_has_a_lower_bound():
    for requirement in map(Requirement, PROJECT["dependencies"]):
        assert any(bound.operator == ">=" for bound in requirement.specifier), requirement
