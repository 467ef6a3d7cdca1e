import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import rudder_gym as rg
from benchmarks.demonstrations.corridor import Corridor
from benchmarks.envs.natural.probes import Loan
from rudder_gym._util import archive
from rudder_gym.core.estimator import fit_of
from tests.conftest import KEY_CHEST
from tests.learners import learner_of
from tests.picture_tasks import Coins
from tests.tasks import MODELS, play

# Never regenerate these folders: every later release must open their files.
FORMATS = [Path(__file__).parent / f"format_{version}" for version in (1, 2)]
FORMAT_1 = FORMATS[0]
EXPECTED = {folder: json.loads((folder / "expected.json").read_text()) for folder in FORMATS}
EPISODE = rg.Episode(*(np.array(part) for part in EXPECTED[FORMAT_1]["episode"]))


def beliefs():
    return [
        rg.Belief(lambda s, a, s2: a == 1, 0.5, name="right"),
        rg.Belief(lambda *_: True, lambda action: 0.1, name="any", index=lambda s, a, s2: a),
    ]


@pytest.mark.parametrize(
    ("folder", "name"),
    [(folder, name) for folder in FORMATS for name in EXPECTED[folder]["models"]],
)
def test_released_model_files_give_the_same_rewards(folder, name):
    paid = rg.load_model(folder / f"{name}.model").redistribute(EPISODE)
    np.testing.assert_allclose(paid, EXPECTED[folder]["models"][name], atol=1e-6)


@pytest.mark.parametrize("folder", FORMATS)
def test_released_learner_and_belief_files_open_whole(folder, env):
    wrapped = rg.RewardRedistribution(env)
    wrapped.load_learner(folder / "auto.learner")
    np.testing.assert_allclose(
        wrapped.model.predict(EPISODE), EXPECTED[folder]["learner"], atol=1e-6
    )
    assert learner_of(wrapped).episodes_seen == len(learner_of(wrapped).episodes) == 12
    shaped = rg.BeliefShaping(env, beliefs())
    shaped.load_counts(folder / "counts.beliefs")
    assert shaped.counts == {"right": 2, "any": {0: 1, 1: 2}}


@pytest.mark.parametrize("folder", FORMATS)
def test_released_files_of_pictures_open_whole_and_go_on_learning(folder):
    saved = np.load(folder / "pictures" / "expected.npz")
    episode = rg.Episode(saved["observations"], saved["actions"], saved["rewards"])
    for path in (folder / "pictures").glob("*.model"):
        np.testing.assert_allclose(
            rg.load_model(path).predict(episode), saved[path.stem], atol=1e-6
        )
    wrapped = rg.RewardRedistribution(rg.DelayedReward(Coins(side=16)))
    wrapped.load_learner(folder / "pictures" / "auto.learner")
    np.testing.assert_allclose(wrapped.model.predict(episode), saved["learner"], atol=1e-6)
    assert len(learner_of(wrapped).episodes) == 12
    rg.collect(wrapped, 48)
    assert (wrapped.model.choice, wrapped.model.say) == ("picture", 1)


@pytest.mark.parametrize("folder", FORMATS)
def test_released_files_of_presets_give_the_same_predictions(folder):
    for name, expected in json.loads((folder / "presets" / "expected.json").read_text()).items():
        (path,) = (folder / "presets").glob(f"{name}.*")
        np.testing.assert_allclose(rg.load_model(path).predict(EPISODE), expected, atol=1e-6)


def test_a_released_learner_keeps_its_demonstrations_and_their_guide(env):
    wrapped = rg.RewardRedistribution(env)
    wrapped.load_learner(FORMATS[1] / "presets" / "guided.learner")
    learner = learner_of(wrapped)
    assert (len(learner.demonstrations), len(learner.guide.record)) == (4, 18)


@pytest.mark.parametrize("name", MODELS)
def test_saving_keeps_predictions_and_say(name, episodes, tmp_path):
    model = MODELS[name](seed=3).fit(episodes[:8])
    model.say = 0.4
    model.save(tmp_path / "new folder" / "model")
    loaded = rg.load_model(tmp_path / "new folder" / "model")
    assert (type(loaded), loaded.seed) == (type(model), 3)
    np.testing.assert_allclose(
        loaded.redistribute(EPISODE), model.redistribute(EPISODE), atol=1e-12
    )


def test_a_feature_function_must_be_passed_again(episodes, tmp_path):
    model = rg.HopfieldModel(features=np.square).fit(episodes)
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="feature function"):
        rg.load_model(tmp_path / "model")
    loaded = rg.load_model(tmp_path / "model", features=np.square)
    np.testing.assert_array_equal(loaded.predict(EPISODE), model.predict(EPISODE))


def test_a_resumed_learner_goes_on_exactly_as_the_first(tmp_path):
    first, second = (rg.RewardRedistribution(gym.make(KEY_CHEST), seed=seed) for seed in (0, 1))
    rg.collect(first, 20)
    first.save_learner(tmp_path / "learner")
    second.load_learner(tmp_path / "learner")
    paid = [[rewards for _, rewards in play(env, 25, seed=1)] for env in (first, second)]
    np.testing.assert_array_equal(*paid)
    assert second.model.episodes_fitted > 20


def test_a_learner_file_for_another_env_changes_nothing():
    wrapped = rg.RewardRedistribution(gym.make("CartPole-v1"))
    with pytest.raises(ValueError, match="the model needs observation"):
        wrapped.load_learner(FORMAT_1 / "auto.learner")
    assert wrapped.model.episodes_fitted == 0


def test_newer_foreign_and_pickled_files_are_refused(model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", archive.FORMAT_VERSION + 1)
        model.save(tmp_path / "newer")
    np.savez(tmp_path / "pickled.npz", header=np.array([{}], object))
    np.savez(tmp_path / "foreign.npz", numbers=np.ones(3))
    for path, message in (
        (tmp_path / "newer", "is newer than this release"),
        (tmp_path / "pickled.npz", "allow_pickle"),
        (tmp_path / "foreign.npz", "not a model file"),
        (FORMAT_1 / "counts.beliefs", "a beliefs file, not a model file"),
    ):
        with pytest.raises(ValueError, match=message):
            rg.load_model(path)


def test_a_header_that_claims_a_huge_array_is_refused(tmp_path):
    header = io.BytesIO()
    claim = {"descr": "<f8", "fortran_order": False, "shape": (2**45,)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(tmp_path / "model", "w") as archive:
        archive.writestr("header.npy", header.getvalue())
    with pytest.raises(ValueError, match="damaged"):
        rg.load_model(tmp_path / "model")


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_DATA")
def test_truncated_and_flipped_files_fail_clearly_under_a_memory_cap(tmp_path):
    command = [sys.executable, "-m", "tests.damage_files", tmp_path]
    subprocess.run(command, check=True, timeout=120, cwd=Path(__file__).parents[1])


def test_a_process_killed_while_saving_leaves_the_previous_file(model, tmp_path):
    model.save(tmp_path / "model")
    script = """
import os, sys, numpy
from rudder_gym._util.archive import write_file
def die_half_way(file, **arrays):
    file.write(b"PK half")
    file.flush()
    os._exit(9)
numpy.savez_compressed = die_half_way
write_file(sys.argv[1], "model", {})
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "model"]).returncode == 9
    loaded = rg.load_model(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(EPISODE), model.predict(EPISODE))


def test_an_error_in_saving_names_the_users_file(model, tmp_path, monkeypatch):
    def refuse(path, *arguments):
        raise PermissionError(13, "Permission denied", str(path))

    monkeypatch.setattr(Path, "open", refuse)  # permissions do not bind root
    with pytest.raises(PermissionError, match=r"denied: '.*mine\.model'$"):
        model.save(tmp_path / "mine.model")


@pytest.mark.parametrize("folder", FORMATS)
def test_every_kind_of_version_1_auto_model_keeps_its_choice_and_rewards(folder, tmp_path):
    for name, expected in json.loads((folder / "auto" / "expected.json").read_text()).items():
        episode = rg.Episode(*map(np.array, expected["episode"]))
        model = rg.load_model(folder / "auto" / f"{name}.model")
        model.save(tmp_path / name)
        for each in (model, rg.load_model(tmp_path / name)):
            assert each.choice == expected["choice"]
            np.testing.assert_allclose(each.redistribute(episode), expected["rewards"], atol=1e-6)


@pytest.mark.parametrize("version", [3, 4])
def test_later_versions_give_the_same_rewards(version, env):
    folder = Path(__file__).parent / f"format_{version}"
    for name, expected in EXPECTED[FORMATS[1]]["models"].items():
        paid = rg.load_model(folder / f"{name}.model").redistribute(EPISODE)
        np.testing.assert_allclose(paid, expected, atol=1e-6)
    shaped = rg.BeliefShaping(env, beliefs())
    shaped.load_counts(folder / "counts.beliefs")
    assert shaped.counts == {"right": 2, "any": {0: 1, 1: 2}}

    expected = json.loads((folder / "expected.json").read_text())
    episode = rg.Episode(*map(np.array, expected["episode"]))
    wrapped = rg.RewardRedistribution(Loan())
    wrapped.load_learner(folder / "foresight.learner")
    assert (learner_of(wrapped).episodes_seen, len(learner_of(wrapped).episodes)) == (48, 24)
    for model in (wrapped.model, rg.load_model(folder / "foresight.model")):
        np.testing.assert_allclose(model.redistribute(episode), expected["rewards"], atol=1e-6)


def test_version_4_keeps_probabilities_and_a_guides_say():
    folder = Path(__file__).parent / "format_4"
    expected = json.loads((folder / "expected.json").read_text())
    episode = rg.Episode(*map(np.array, expected["walk"]))
    for name, rewards in expected["walk rewards"].items():
        paid = rg.load_model(folder / f"{name}.model").redistribute(episode)
        np.testing.assert_allclose(paid, rewards, atol=1e-6)
    wrapped = rg.RewardRedistribution(Corridor(0.3))
    wrapped.load_learner(folder / "guide.learner")
    # The file holds counts. Its writer squared the paid share that they give, and we cube it.
    assert 0 < wrapped.stats()["say"] < 1
    assert wrapped.stats()["say"] == pytest.approx(expected["guide say"] ** (3 / 2))


def test_an_old_reset_max_model_keeps_its_formula_under_its_new_name():
    assert rg.load_model(FORMATS[1] / "reset-max.model").history == "decaying-max"


def test_version_5_keeps_the_papers_reset_max_and_a_noisy_beliefs_sum(env):
    folder = Path(__file__).parent / "format_5"
    for name, rewards in json.loads((folder / "expected.json").read_text()).items():
        model = rg.load_model(folder / f"{name}.model")
        assert model.history == "reset-max"
        np.testing.assert_allclose(model.redistribute(EPISODE), rewards, atol=1e-6)
    rule = rg.BeliefRule([rg.Belief(lambda *_: True, 1.0, 1, "noisy", noisy=True)])
    rule.load(folder / "noisy.beliefs")  # it has seen the rewards 2 and 5
    assert rule.shape(None, None, None, 4.0) == 3
    wrapped = rg.RewardRedistribution(env)
    wrapped.load_learner(folder / "auto.learner")
    assert learner_of(wrapped).episodes_seen == len(learner_of(wrapped).episodes) == 12


def test_version_6_keeps_a_models_table_and_older_models_read_tables_by_name():
    folder = Path(__file__).parent / "format_6"
    expected = json.loads((folder / "expected.json").read_text())
    batch = pd.DataFrame(expected["batch"])
    model = rg.load_model(folder / "table.model")
    paid = model.redistribute(rg.datasets.load(batch, like=model)[0])
    np.testing.assert_allclose(paid, expected["rewards"], atol=1e-6)

    steps = {f"observation[{i}]": each[:-1] for i, each in enumerate(EPISODE.observations.T)}
    table = pd.DataFrame(dict(reversed(steps.items())))
    table = table.assign(episode=0, action=EPISODE.actions, reward=EPISODE.rewards)
    old = rg.load_model(FORMATS[1] / "reset-max.model")
    np.testing.assert_allclose(old.predict(rg.datasets.load(table)[0]), old.predict(EPISODE))


def test_version_7_keeps_the_losses_of_resting_candidates_and_a_guides_record():
    folder = Path(__file__).parent / "format_7"
    expected = json.loads((folder / "expected.json").read_text())
    wrapped = rg.RewardRedistribution(Loan())
    wrapped.load_learner(folder / "auto.learner")
    assert fit_of(wrapped.model).weighting.losses == expected["losses"] != {}
    paid = wrapped.model.redistribute(rg.Episode(*map(np.array, expected["episode"])))
    np.testing.assert_allclose(paid, expected["rewards"], atol=1e-6)
    wrapped = rg.RewardRedistribution(Corridor(0.3))
    wrapped.load_learner(folder / "guide.learner")
    assert learner_of(wrapped).guide.record == expected["record"]


def test_version_8_keeps_the_budget_of_work_and_a_regressions_prior():
    folder = Path(__file__).parent / "format_8"
    expected = json.loads((folder / "expected.json").read_text())
    wrapped = rg.RewardRedistribution(Corridor(0.3))
    wrapped.load_learner(folder / "additive.learner")
    learner = learner_of(wrapped)
    assert learner._schedule.work_left == expected["work left"]
    episodes = rg.Episodes(learner.episodes, *learner.spaces)
    for model, key in (
        (wrapped.model, "credit"),
        (wrapped.model.warm_started(episodes[::2]), "credit after a warm start"),
    ):
        np.testing.assert_allclose(model.predict(episodes[1]), expected[key], atol=1e-4)


def test_an_older_regression_has_no_prior_and_is_refitted_from_scratch(env):
    old, episodes = rg.load_model(FORMATS[1] / "additive.model"), rg.collect(env, 16, seed=0)
    warm = old.warm_started(episodes).predict(episodes[0])
    np.testing.assert_array_equal(warm, old.fit(episodes).predict(episodes[0]))
