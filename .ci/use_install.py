"""Run by check_install.sh, where no extra is needed."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import gymnasium as gym

import rudder_gym as rg
from rudder_gym.datasets import load_minari

package = Path(rg.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").is_file()

readme, names = Path(sys.argv[1]).read_text(encoding="utf-8"), {}
for snippet in re.findall(r"```python\n(.*?)```", readme, re.DOTALL):
    exec(snippet.replace("100_000", "2_000"), names)
subprocess.run(
    [Path(sys.executable).with_name("rudder-gym"), "-h"], check=True, capture_output=True
)
for name in rg.__all__:
    getattr(rg, name)

episode = rg.collect(gym.make("CliffGrid-v0"), 1)[0]
for module, extra, use in (
    ("numba", "backgammon", lambda: gym.make("Backgammon-v0")),
    ("minari", "minari", lambda: load_minari("any-v0")),
    ("matplotlib", "plot", lambda: rg.plot_credit(rg.AutoModel(), episode)),
):
    if find_spec(module):  # older releases of SB3 bring matplotlib along
        continue
    try:
        use()
    except ImportError as error:
        assert f'pip install ".[{extra}]"' in str(error), error
    else:
        raise AssertionError(f"the extra {extra} is missing, and nothing said so")
