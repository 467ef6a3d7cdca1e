"""A model keeps its table, and reads later ones by name."""

import warnings

import numpy as np
import pandas as pd
import pytest

import rudder_gym as rg
from rudder_gym import datasets
from rudder_gym.cli import main

ROLES = {"episode": "patient", "action": "drug", "reward": "outcome", "order": "day"}


def visits(count, seed):
    """Drug B earns the marker, and a day in the west ward costs 2. Only the total is logged."""
    rng, rows = np.random.default_rng(seed), 6 * count
    frame = pd.DataFrame({"patient": np.arange(rows) // 6, "day": np.arange(rows) % 6})
    frame["marker"] = rng.normal(5, 1, rows).round(2)
    frame["ward"] = rng.choice(["east", "north", "west"], rows)
    frame["drug"] = rng.choice(["A", "B", "5 mg"], rows)
    frame["pulse"] = np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows))
    return frame.assign(outcome=earned(frame).groupby(frame.patient).transform("sum"))


def earned(frame):
    return frame.marker * (frame.drug == "B") - 2.0 * (frame.ward == "west")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model"
    rg.AutoModel(candidates=["sparse"]).fit(datasets.load(visits(80, 0), **ROLES)).save(path)
    return path


BATCHES = {
    "the same layout": lambda f: f,
    "one episode": lambda f: f[:6],
    "other order": lambda f: f.iloc[::-1, ::-1],
    "no missing cell": lambda f: f.fillna(0),
    "an empty column": lambda f: f.assign(pulse=np.nan),
    "absent categories": lambda f: f.assign(ward="west", drug="B"),
    "only a quantity": lambda f: f.assign(drug="5 mg"),
    "letter case and one more column": lambda f: f.rename(columns={"ward": "Ward"}).assign(y=1),
}


@pytest.mark.parametrize("way", ["python", "like", "command"])
@pytest.mark.parametrize("batch", BATCHES)
def test_a_later_batch_gets_the_right_credit(batch, way, saved, tmp_path):
    frame = BATCHES[batch](visits(4, 1))
    truth = earned(frame.rename(columns=str.lower))
    frame = frame.assign(outcome=truth.groupby(frame.patient).transform("sum"))
    if way == "command":
        frame.to_csv(tmp_path / "in.csv", index=False)
        words = [str(tmp_path / "in.csv"), "--model", str(saved), "-o", str(tmp_path / "out.csv")]
        assert main(["relabel", *words]) == 0
        paid = pd.read_csv(tmp_path / "out.csv").redistributed_reward
    else:
        model = rg.load_model(saved)
        episodes = datasets.load(frame, **({"like": model} if way == "like" else ROLES))
        paid = np.concatenate([episode.rewards for episode in model.relabel(episodes)])
        truth = truth[
            frame.sort_values(["patient", "day"], ascending=[batch != "other order", True]).index
        ]
    np.testing.assert_allclose(paid, truth, atol=1e-3)


def test_a_new_category_gets_no_credit_and_is_reported(saved):
    frame = visits(1, 1).assign(
        drug=["B", "C", "B", "B", "A", "A"], ward=["east", "west", "south", *["east"] * 3]
    )
    with pytest.warns(UserWarning) as caught:
        (episode,) = rg.load_model(saved).relabel(datasets.load(frame, **ROLES))
    assert sorted(str(each.message) for each in caught) == [
        "column 'drug' has new categories, which get no credit: 'c'",
        "column 'ward' has new categories, which get no credit: 'south'",
    ]
    np.testing.assert_allclose(episode.rewards[:4], frame.marker[:4] * [1, 0, 1, 1], atol=1e-3)
    assert episode.total_reward == pytest.approx(frame.outcome[0])


def test_a_missing_first_number_gets_the_fitted_median(saved):
    frame = visits(1, 1).assign(marker=[np.nan, 9, np.nan, 9, 9, 9], drug="B", ward="east")
    paid = rg.load_model(saved).redistribute(datasets.load(frame, **ROLES)[0])
    np.testing.assert_allclose(paid[:3], [visits(80, 0).marker.median(), 9, 9], atol=0.02)


def test_what_a_batch_lacks_is_named(saved):
    model = rg.load_model(saved)
    with pytest.raises(ValueError, match=r"needs observation\.marker"):
        model.relabel(datasets.load(visits(2, 1).drop(columns="marker"), **ROLES))
    with pytest.raises(ValueError, match="'marker' must hold numbers"):
        model.relabel(datasets.load(visits(2, 1).assign(marker="high"), **ROLES))
    with pytest.raises(ValueError, match="fitted on a table"):
        datasets.load(visits(2, 1), like=rg.AutoModel())


def test_a_batch_of_many_categories_is_not_taken_for_identifiers():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"episode": np.arange(3000) // 5, "action": 0})
    frame["code"] = [f"c{each}" for each in rng.integers(30, size=3000)]
    frame["reward"] = (frame.code == "c7").groupby(frame.episode).transform("sum")
    model = rg.SparseModel().fit(datasets.load(frame))
    batch = frame[:30].assign(code=[f"c{i}" for i in range(30)], reward=np.arange(30) // 5 == 1)
    with pytest.warns(UserWarning, match="left out: code"):
        episodes = datasets.load(batch)
    np.testing.assert_allclose(model.redistribute(episodes[1]), [0, 0, 1, 0, 0], atol=1e-6)


def test_episodes_are_known_by_their_observations_too():
    def log(seed):
        frame = pd.DataFrame({"episode": np.arange(300) // 5, "action": 0})
        frame["x"] = np.random.default_rng(seed).normal(size=300)
        return datasets.load(
            frame.assign(reward=1 * (frame.groupby("episode").x.transform("sum") > 0))
        )

    model = rg.AdditiveModel().fit(log(0))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for old, new in zip(log(1), model.relabel(log(1)), strict=True):
            np.testing.assert_allclose(new.rewards, model.redistribute(old), rtol=0, atol=1e-12)
    with pytest.warns(UserWarning, match="may overfit"):
        model.relabel(log(0)[:1])
