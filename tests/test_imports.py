"""Imports go one way between the packages, and never in a circle."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "mien": {"mien"},
    "mien_device": {"mien", "mien_device"},
    "mien_export": {"mien", "mien_export"},
    "mien_trainer": {"mien", "mien_export", "mien_trainer"},
}
SOURCES = {
    ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for name in MAY_IMPORT
    for package in ROOT.glob(f"*/{name}")
    for path in package.rglob("*.py")
}


def imported_by(module: str) -> set[str]:
    """Our modules that it names, inside functions and for type checking too."""
    names = set()
    for node in ast.walk(ast.parse(SOURCES[module].read_text())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            for alias in node.names:
                whole = f"{node.module}.{alias.name}"
                names.add(whole if whole in SOURCES else node.module)
    return names & SOURCES.keys()


IMPORTS = {module: imported_by(module) for module in SOURCES}


def cut(module: str, depth: int) -> str:
    return ".".join(module.split(".")[:depth])


def test_the_packages_import_one_way():
    assert {cut(module, 1) for module in IMPORTS} == MAY_IMPORT.keys()
    wrong = [
        f"{module} imports {name}"
        for module, names in IMPORTS.items()
        for name in names
        if cut(name, 1) not in MAY_IMPORT[cut(module, 1)]
    ]
    assert not wrong


def test_no_modules_import_in_a_circle():
    TopologicalSorter(IMPORTS).prepare()  # a CycleError names them


def test_no_groups_of_the_runtime_import_in_a_circle():
    groups = TopologicalSorter()
    for module, names in IMPORTS.items():
        if cut(module, 1) == "mien":
            groups.add(cut(module, 2), *{cut(name, 2) for name in names} - {cut(module, 2)})
    groups.prepare()
