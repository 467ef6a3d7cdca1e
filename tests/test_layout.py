import ast
import graphlib
import inspect
import subprocess
import sys
from pathlib import Path

import rudder_gym as rg
import rudder_gym.datasets
import rudder_gym.sb3

PACKAGE = Path(rg.__file__).parent
# A module may import from its own layer and from later ones. Those of one string are one layer.
LAYERS = [
    "cli",
    "evaluation",
    "sb3",
    "datasets",
    "wrappers",
    "envs",
    "shaping",
    "saved",
    "auto",
    "models",
    "formula",
    "core",
    "encoding data",
    "_util",
]
RANK = {package: rank for rank, layer in enumerate(LAYERS) for package in layer.split()}
FILES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}
}


def imports_of(path):
    """The package's modules that a file imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, _, name = f"{start}{alias.name}".partition(".")
                if package == "rudder_gym":
                    yield name if name in FILES else name.rpartition(".")[0]


IMPORTS = {module: set(imports_of(path)) for module, path in FILES.items()}


def test_imports_point_down():
    for module, imported in IMPORTS.items():
        for other in imported:
            assert RANK[other.split(".")[0]] >= RANK[module.split(".")[0]], (module, other)


def test_no_files_import_each_other_in_a_cycle():
    graphlib.TopologicalSorter(IMPORTS).prepare()


def test_only_a_models_own_files_import_it():
    for module, imported in IMPORTS.items():
        for other in imported:
            if other.startswith("models."):
                assert module.split(".")[:2] == other.split(".")[:2], (module, other)


def test_public_constructors_list_their_arguments():
    for module in (rg, rudder_gym.sb3):
        for name in set(module.__all__) - {"Tracker"}:  # a protocol has no constructor
            parameters = inspect.signature(getattr(module, name)).parameters.values()
            assert all(each.kind != each.VAR_KEYWORD for each in parameters), name


def test_making_an_env_loads_neither_torch_nor_sb3():
    script = """
import sys, gymnasium, rudder_gym
for name in (*rudder_gym.envs.KEY_CHEST_IDS, "CliffGrid-v0", "FourRooms-v0", "Backgammon-v0"):
    gymnasium.make(name).reset()
print(sorted({"torch", "stable_baselines3"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_every_public_name_is_documented():
    reference = (PACKAGE.parent / "docs" / "api.md").read_text()
    for module in (rg, rudder_gym.sb3, rudder_gym.datasets):
        for name in module.__all__:
            assert inspect.getdoc(getattr(module, name)), name
            assert f"::: {module.__name__}.{name}\n" in reference, name


def test_type_checkers_see_the_names_that_are_loaded_lazily():
    (block,) = (n for n in ast.parse(inspect.getsource(rg)).body if isinstance(n, ast.If))
    declared = {alias.name: node.module for node in block.body for alias in node.names}
    assert declared == {name: f"rudder_gym.{module}" for name, module in rg._MODULE_OF.items()}
