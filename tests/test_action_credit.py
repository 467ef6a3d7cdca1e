"""Which actions helped, in words that fit the data, and from one fit."""

import re

import numpy as np
import pandas as pd
import pytest

import rudder_gym as rg
from rudder_gym import datasets
from rudder_gym.cli import main


def ward(seed=0, noise=0.0, effect=1.0, count=150):
    """Drug A earns `effect` while the fever is above 38, and B costs half of that."""
    rng, rows = np.random.default_rng(seed), 8 * count
    frame = pd.DataFrame({"episode": np.arange(rows) // 8, "pulse": rng.normal(size=rows)})
    frame["fever"] = rng.normal(38, 1, rows).round(1)
    frame["action"] = rng.choice(["A", "B", "rest"], rows)
    earned = ((frame.action == "A") & (frame.fever > 38)) - 0.5 * (frame.action == "B")
    total = (effect * earned).groupby(frame.episode).transform("sum")
    return frame.assign(reward=total + noise * rng.normal(size=count).repeat(8))


def test_each_action_and_its_condition_get_their_true_credit():
    frame = ward()
    episodes = datasets.load(frame)
    table = rg.action_credit(rg.SparseModel().fit(episodes), episodes)
    share = (frame.fever > 38)[frame.action == "A"].mean()
    expected = {
        ("action=a", ""): share,
        ("action=a", "fever > 38"): 1,
        ("action=a", "fever <= 38"): 0,
        ("action=rest", ""): 0,
        ("action=b", ""): -0.5,
    }
    assert [row[:2] for row in table.rows] == list(expected)
    np.testing.assert_allclose([row.credit for row in table.rows], [*expected.values()], atol=0.02)
    assert table.rows[0].steps == (frame.action == "A").sum() and "  if fever > 38" in str(table)
    assert table.plot().axes[0].get_yticklabels()[1].get_text() == "action=a if fever > 38"


def test_intervals_cover_the_truth_and_widen_with_noise():
    covered, widths = [], []
    for seed in range(12):
        episodes = datasets.load(ward(seed, noise=2.0 if seed % 2 else 0.5))
        rows = rg.action_credit(rg.AdditiveModel().fit(episodes), episodes).rows
        mean = episodes.returns.mean() / 8 - (0.48 - 0.5) / 3  # equal lengths hide a constant
        (row,) = (each for each in rows if each[:2] == ("action=b", ""))
        covered.append(row.low < -0.5 + mean < row.high)
        widths.append(row.high - row.low)
    assert sum(covered) >= 10 and np.mean(widths[1::2]) > 2 * np.mean(widths[::2])


def run(capsys, *words):
    assert main(list(map(str, words))) == 0
    return " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(("effect", "noise"), [(1, 0.7), (0, 1)])
def test_all_commands_rest_on_one_fit(effect, noise, tmp_path, capsys):
    log, model, output = (tmp_path / name for name in ("log.csv", "model", "out.csv"))
    ward(1, noise, effect, 80).to_csv(log, index=False)
    checked, fitted = run(capsys, "check", log), run(capsys, "fit", log, "-o", model)
    explained = run(capsys, "explain", model, log, "-o", tmp_path / "credit.png")
    assert (
        fitted.partition("Saved")[0]
        == run(capsys, "relabel", log, "-o", output).partition("Saved")[0]
    )
    assert fitted.count("say") == 1
    scores = [(re.findall(r"explains (\d+)%", text) or ["0"])[0] for text in (checked, fitted)]
    is_moved = pd.read_csv(output).redistributed_reward[np.arange(640) % 8 < 7].any()
    assert scores[0] == scores[1]
    assert ["should help" in checked, "action=a" in explained, is_moved] == [bool(effect)] * 3


def test_high_and_low_describe_the_value():
    frame = ward()
    frame["reward"] = (
        (np.sin(3 * frame.pulse) * (frame.action == "A")).groupby(frame.episode).transform("sum")
    )
    episodes = datasets.load(frame)
    model = rg.AdditiveModel().fit(episodes)
    texts = " ".join(step.changes for e in episodes[:12] for step in rg.top_steps(model, e))
    found = re.findall(r"pulse is (high|low) \((.*?)\)", texts)
    assert {word for word, _ in found} == {"high", "low"}
    assert all((word == "high") == (float(value) > frame.pulse.median()) for word, value in found)


def test_only_terms_that_every_fold_finds_are_printed():
    def described(**options):
        return rg.SparseModel().fit(datasets.load(ward(**options))).describe()

    assert "Each step earns" in described() and "fever" in described(noise=0.3)
    weak = [described(seed=seed, noise=2.5, count=60) for seed in range(6)]
    assert any("No short formula" in text for text in weak) and "pulse" not in "".join(weak)
