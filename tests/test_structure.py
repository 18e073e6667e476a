"""The package's shape: no imports form a circle, and no two classes share a name."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "xkmeans"


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


TREES = {module_name(path): ast.parse(path.read_text("utf-8")) for path in sorted(PACKAGE.rglob("*.py"))}


def imported_modules(tree):
    """The package's modules that a file imports anywhere: at its top, in a function or under TYPE_CHECKING."""
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                found.add(submodule if submodule in TREES else node.module)
    return found & TREES.keys()


IMPORTS = {name: imported_modules(tree) for name, tree in TREES.items()}


def test_no_imports_form_a_circle():
    try:
        graphlib.TopologicalSorter(IMPORTS).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_no_module_imports_from_the_top_of_the_package():
    assert [name for name, imported in IMPORTS.items() if "xkmeans" in imported] == []


def test_no_two_classes_share_a_name():
    modules = defaultdict(list)
    for name, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                modules[node.name].append(name)
    assert {name: where for name, where in modules.items() if len(where) > 1} == {}


def test_nothing_private_is_imported_from_scikit_learn():
    imports = (node for tree in TREES.values() for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    names = [f"{node.module}.{alias.name}" for node in imports for alias in node.names]
    assert [name for name in names if name.startswith("sklearn") and "._" in name] == []
