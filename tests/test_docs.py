import re
import runpy

import pytest

import rudder_gym as rg
from examples import own_priors, quickstart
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
    assert names["rg"] is rg


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_quickstart_prints_both_rates_and_saves_its_picture(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(quickstart, "ROLLOUTS", 1)
    monkeypatch.setattr(quickstart, "WINDOW", 5)
    quickstart.main()
    assert len(re.findall(r"\d+% true success", capsys.readouterr().out)) == 2
    assert (tmp_path / "quickstart.png").is_file()


def test_the_own_model_example_earns_its_say():
    assert runpy.run_path(ROOT / "examples" / "own_model.py")["env"].model.say > 0.9


def test_the_own_priors_example_reports_true_returns(monkeypatch, capsys):
    shorten_training(monkeypatch)
    own_priors.main()
    assert capsys.readouterr().out.count("true return -200") == 2
