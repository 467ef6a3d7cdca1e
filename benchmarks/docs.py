"""Write the tables of the docs from the files in `benchmarks/results`.

python -m benchmarks.docs

In a page, `<!-- rules 2 -->` starts the second table of rules.csv, and `<!-- end -->` ends it.
"""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from pkgutil import resolve_name

from benchmarks.runner import RESULTS, Row, read_csv

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs" / "benchmarks").glob("*.md"))]
WRITERS = {
    "ablation": "credit.ablation:tables",
    "agents": "agents.comparison:tables",
    "agents_headlines": "headlines:withheld",
    "atari_cost": "pictures.atari_cost:tables",
    "backgammon": "backgammon.self_play:tables",
    "bowling": "pictures.bowling:tables",
    "corridor": "demonstrations.corridor:tables",
    "crafter_pictures": "pictures.crafter:tables",
    "credit": "credit.agreement:tables",
    "demonstrations": "demonstrations.milestones:tables",
    "diagnosis": "logs.diagnosis:tables",
    "football": "logs.football:tables",
    "full_length": "agents.full_length:tables",
    "gridworld": "gridworld.comparison:tables",
    "guided_agents": "demonstrations.agents:tables",
    "key_chest_paper": "key_chest.report:tables",
    "key_chest_quick": "key_chest.report:tables",
    "key_chest_robustness": "key_chest.report:tables",
    "large_table": "logs.large_table:tables",
    "late": "agents.late.report:tables",
    "late_headlines": "headlines:late",
    "light_ppo": "speed.training:cost_tables",
    "offline": "logs.offline:tables",
    "pictures": "pictures.agreement:tables",
    "race": "speed.training:race_tables",
    "real_logs": "logs.real:tables",
    "replication": "agents.replication:tables",
    "rooms": "demonstrations.rooms:tables",
    "rules": "credit.rules:tables",
    "speed": "speed.ratios:tables",
}
"""For each results file, the function in `benchmarks` that makes tables of its rows."""
BLOCK = re.compile(r"^<!-- (\w+) (\d+) -->\n.*?^<!-- end -->$", re.MULTILINE | re.DOTALL)


@cache
def _tables(name: str) -> list[str]:
    writer: Callable[[list[Row]], list[str]] = resolve_name(f"benchmarks.{WRITERS[name]}")
    return writer(read_csv(RESULTS / f"{name.removesuffix('_headlines')}.csv"))


def rewritten(page: str) -> str:
    """The text of a `page`, with its tables as the results files give them."""

    def block(found: re.Match[str]) -> str:
        name, number = found.groups()
        return f"<!-- {name} {number} -->\n\n{_tables(name)[int(number) - 1]}\n\n<!-- end -->"

    return BLOCK.sub(block, page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(rewritten(path.read_text(encoding="utf-8")), encoding="utf-8")
