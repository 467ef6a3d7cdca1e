import re
import runpy
import shutil

import pytest
from stable_baselines3.common.base_class import BaseAlgorithm

import rudder_gym as rg
from benchmarks import docs
from examples import demonstrations, own_loop, own_priors, pictures, quickstart, scheduling
from rudder_gym.wrappers.stack import StackControls
from tests.recordings import write_crafter
from tests.snippets import PAGES, ROOT, shorten_training, snippets


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if snippets(page)], ids=lambda page: page.name
)
def test_snippets_run(page, tmp_path, monkeypatch):
    shorten_training(monkeypatch)
    write_crafter(tmp_path / "crafter-episodes")
    names = {}
    for snippet in snippets(page):
        exec(snippet, names)
    agents = [value for value in names.values() if isinstance(value, BaseAlgorithm)]
    models = [value for value in names.values() if isinstance(value, rg.ReturnModel)]
    stats = [value.stats() for value in names.values() if isinstance(value, StackControls)]
    work = [agent.num_timesteps for agent in agents] + [model.episodes_fitted for model in models]
    assert any(work + [each.get("episodes") for each in stats]), "nothing was trained or played"


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_picture_of_say_shows_rewards_that_keep_their_sum(tmp_path):
    script = shutil.copy(ROOT / "docs" / "draw_concepts.py", tmp_path)
    panels = runpy.run_path(script)["axes"]
    assert [sum(bar.get_height() for bar in ax.patches) for ax in panels] == pytest.approx([1] * 3)
    assert (tmp_path / "concepts.png").is_file()


def test_the_quickstart_prints_both_rates_and_saves_its_picture(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(quickstart, "ROLLOUTS", 1)
    monkeypatch.setattr(quickstart, "WINDOW", 5)
    quickstart.main()
    assert len(re.findall(r"\d+% true success", capsys.readouterr().out)) == 2
    assert (tmp_path / "quickstart.png").is_file()


def test_the_picture_example_names_both_fruits_and_saves_its_picture(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(pictures, "STEPS", 4096)
    pictures.main()
    assert len(re.findall(r"[+-]1 \* count\(.* vanishes next to", capsys.readouterr().out)) == 2
    assert (tmp_path / "pictures.png").is_file()


def test_the_demonstrations_example_prints_the_strategy_and_both_agents(capsys):
    demonstrations.main(["--steps", "1"])
    printed = capsys.readouterr().out
    assert "observation[0] <= " in printed
    assert printed.count("reaches the flag") == 2


def test_the_own_model_example_earns_its_say():
    assert runpy.run_path(ROOT / "examples" / "own_model.py")["env"].model.say > 0.9


def test_the_own_loop_example_learns_from_withheld_reward():
    stats = own_loop.train(own_loop.Options(updates=12))
    assert stats["say"] == 1
    assert stats["true_return"] > 0.8


def test_the_own_priors_example_reports_true_returns(monkeypatch, capsys):
    shorten_training(monkeypatch)
    own_priors.main()
    assert capsys.readouterr().out.count("true return -200") == 2


def test_the_scheduling_example_prints_three_makespans(monkeypatch, capsys):
    monkeypatch.setattr(scheduling, "STEPS", 1)
    monkeypatch.setitem(scheduling.SETTINGS, "n_steps", 48)
    scheduling.main()
    makespans = re.findall(r"^ *(\d+\.\d) ", capsys.readouterr().out, re.MULTILINE)
    assert len(makespans) == 3 and min(map(float, makespans)) >= 55


@pytest.mark.parametrize("page", docs.PAGES, ids=lambda page: page.name)
def test_tables_are_those_of_the_results_files(page):
    text = page.read_text(encoding="utf-8")
    assert docs.BLOCK.search(text)
    assert text == docs.rewritten(text), "run python -m benchmarks.docs"


def test_an_edited_table_is_noticed():
    page = docs.rewritten("<!-- rooms 1 -->\n<!-- end -->")
    assert "FourRooms" in page
    assert docs.rewritten(page.replace("FourRooms", "FiveRooms")) == page
