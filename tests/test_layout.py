import ast
import inspect
import subprocess
import sys
from pathlib import Path

import rudder_gym as rg
import rudder_gym.datasets
import rudder_gym.sb3

PACKAGE = Path(rg.__file__).parent
# A module may import from its own layer and from later ones.
LAYERS = [
    "cli",
    "evaluation",
    "sb3",
    "datasets",
    "wrappers",
    "envs",
    "shaping",
    "models",
    "features",
    "screening",
    "entries",
    "episodes",
    "players",
    "frames",
    "pictures",
    "trees",
    "progress",
    "arguments",
    "extras",
]


def test_imports_point_down():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        layer = LAYERS.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for package, *rest in (f"{start}{alias.name}".split(".") for alias in node.names):
                    if package == "rudder_gym":
                        assert LAYERS.index(rest[0]) >= layer, f"{path} imports {rest[0]}"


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
