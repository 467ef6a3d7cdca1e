"""Each kind of column and file is read as what it is, or named."""

import datetime as dt
import gzip
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rudder_gym import datasets
from rudder_gym.cli import main
from rudder_gym.datasets.tables import files

BASE = pd.DataFrame({"episode": [*"aabb"], "action": [0, 1, 1, 0], "reward": [0, 1, 0, 0.5]})


def saved(frame, path):
    name = path.name
    if name.endswith(".jsonl"):
        frame.to_json(path, orient="records", lines=True)
    else:
        write = {"xlsx": frame.to_excel, "parquet": frame.to_parquet}
        write.get(name.rpartition(".")[2], frame.to_csv)(path, index=False)
    return path


def csv(text, **options):
    frame = pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)
    return datasets.load(frame, **options)


VECTORS = [[0.5, 1], [2, 3], [4, 5], [6, 7]]
COLUMNS = {
    "lists": (VECTORS, {"x": [[0.5, 1], [2, 3]]}),
    "arrays": (list(np.array(VECTORS)), {"x": [[0.5, 1], [2, 3]]}),
    "records": ([{"p": 1.5, "q": i} for i in range(4)], {"x.p": [1.5, 1.5], "x.q": [0, 1]}),
    "durations": (pd.to_timedelta([1, 90, 3, 4], "s"), {"x": [1, 90]}),
    "dates": ([dt.date(1970, 1, day) for day in (3, 11, 4, 5)], {"x": [2, 10]}),
    "times": (pd.to_datetime([0.5, 2, 3, 4], unit="D", utc=True), {"x": [0.5, 2]}),
    "truths": ([True, False, True, True], {"x": [1, 0]}),
    "dots": (["1.5", ".", ".", "."], {"x": [1.5, 1.5], "x is missing": [0, 1]}),
}


@pytest.mark.parametrize(
    ("kind", "form"),
    [
        (kind, form)
        for kind in COLUMNS
        for form in ("frame", "log.parquet", "log.csv")
        if (kind, form) != ("records", "log.csv")
    ],
)
def test_what_stands_for_numbers_is_numbers(kind, form, tmp_path):
    cells, expected = COLUMNS[kind]
    frame = BASE.assign(x=cells)
    first, _ = datasets.load(frame if form == "frame" else saved(frame, tmp_path / form))
    assert {name: values[:2].tolist() for name, values in first.observations.items()} == expected


def test_a_vector_is_one_action_and_must_keep_its_length():
    episodes = datasets.load(BASE.assign(action=VECTORS))
    assert episodes[1].actions.tolist() == VECTORS[2:] and episodes.action_space.shape == (2,)
    ragged = BASE.assign(x=[[1, 2], [3, 4], [5], [6, 7]])
    with pytest.raises(ValueError, match="row 3, column 'x' has 1 numbers"):
        datasets.load(ragged)
    assert len(datasets.load(ragged, exclude="x")) == 2


@pytest.mark.parametrize("name", ["log.xlsx", "log.jsonl", "log.csv.gz", "log.parquet"])
def test_each_format_gives_the_same_episodes(name, tmp_path):
    first, second = datasets.load(saved(BASE.assign(x=["Zoë", "NA", "b", "b"]), tmp_path / name))
    assert (first.observations["x"].tolist(), second.rewards.tolist()) == ([2, 1, 1], [0, 0.5])


def test_a_folder_of_parquet_files_is_read_in_order_with_every_column(tmp_path):
    for part in range(12):
        (folder := tmp_path / "site=north").mkdir(exist_ok=True)
        rows = {"episode": [part // 6], "action": [part], "reward": [part % 6 // 5]}
        pd.DataFrame(rows | ({"late": [7]} if part else {})).to_parquet(folder / f"{part}.parquet")
    episodes = datasets.load(tmp_path)
    assert [e.actions.tolist() for e in episodes] == [[*range(6)], [*range(6, 12)]]
    assert set(episodes.observation_space) == {"late", "late is missing", "site"}


def test_what_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(b"a" * 10**6))
    monkeypatch.setattr(files, "MAX_BYTES", 10**4)
    for path in (tmp_path / "log.csv.gz", saved(BASE, tmp_path / "log.xlsx")):
        with pytest.raises(ValueError, match="past the limit of 10,000"):
            datasets.load(path)


def test_an_episode_may_have_two_spellings_or_two_columns():
    assert len(csv("episode,action,reward\nZoe\u0308,u,0\nZo\u00eb,v,1")) == 1
    assert len(csv("episode,action,reward\n1,u,0\n1.0,v,1\n1.10,u,0\n1.1,u,0")) == 3
    episodes = csv("game,drive,action,reward\n1,1,u,0\n1,2,v,1\n2,1,u,0", episode=["game", "drive"])
    assert [episode.extras["name"] for episode in episodes] == ["1/1", "1/2", "2/1"]


def test_a_blank_among_text_actions_is_no_action():
    episodes = csv("episode,action,reward\na,,0\na,u,1\nb,u,0\nb,,0")
    assert episodes.action_space.names == ("no action", "u")
    assert [episode.actions.tolist() for episode in episodes] == [[0, 1], [1, 0]]


def test_numbers_may_be_named_as_categories():
    episodes = csv("episode,dose,action,reward\na,20,u,0\na,none,u,1\nb,5,u,0", categorical="dose")
    assert episodes.observation_space["dose"].names == ("20", "5", "none")


FLAGGED = "x,next_x,done,timeout,action,reward\n1,2,0,0,u,0\n2,3,1,1,v,1\n1,2,0,0,u,0\n2,5,1,0,u,0"


@pytest.mark.parametrize("has_episode_column", [False, True])
def test_end_flags_and_next_observations_are_no_features(has_episode_column):
    frame = pd.read_csv(io.StringIO(FLAGGED))
    episodes = datasets.load(frame.assign(episode=[*"aabb"]) if has_episode_column else frame)
    assert [e.observations["x"].tolist() for e in episodes] == [[1, 2, 3], [1, 2, 5]]
    assert [e.truncated for e in episodes] == [True, False]
    assert list(episodes.observation_space) == ["x"]


def test_a_column_that_is_only_named_like_a_flag_is_a_feature():
    with pytest.warns(UserWarning, match="'timeout' is set inside episodes"):
        assert list(datasets.load(BASE.assign(timeout=[1, 0, 0, 0])).observation_space) == [
            "timeout"
        ]
    with pytest.raises(ValueError, match="no column 'episode', and none such as 'done'"):
        datasets.load(BASE.drop(columns="episode"))


def clinic(count=40):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"episode": np.arange(5 * count) // 5, "x": rng.normal(size=5 * count)})
    frame["age"] = rng.integers(20, 90, count).repeat(5)
    return frame.assign(
        action=rng.integers(2, size=5 * count), reward=rng.integers(2, size=count).repeat(5)
    )


@pytest.mark.parametrize(
    ("name", "cells", "why"),
    [
        ("Unnamed: 0", lambda f: f.index % 7, "an index"),
        ("row", lambda f: np.random.default_rng(0).permutation(len(f)) * 2, "a row number"),
        ("patient", lambda f: f.episode + 1000, "a row number or an identifier"),
        ("name", lambda f: "p" + f.episode.astype(str), "free text or an identifier"),
        ("note", lambda f: "seen at " + f.x.astype(str), "free text"),
        ("spare", lambda f: np.nan, "empty"),
    ],
)
def test_what_is_no_feature_is_left_out_and_named(name, cells, why):
    frame = clinic().assign(**{name: cells})
    with pytest.warns(UserWarning, match=rf"left out: {name} \({why}"):
        assert list(datasets.load(frame).observation_space) == ["x", "age"]
    assert list(datasets.load(frame, exclude=[name, "age"]).observation_space) == ["x"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (lambda f: f.reward.map({0: "declined", 1: "accepted"}), "gives the outcome away"),
        (lambda f: f.x.abs().where(f.reward > 0), "gives the outcome away"),
        (lambda f: f.reward * (f.index % 5 == 4), "gives the outcome away"),
        (lambda f: np.cumsum(f.x.abs()), "only orders the rows"),
    ],
)
def test_leaks_and_clocks_are_named(cells, message):
    with pytest.warns(UserWarning, match=f"'suspect' {message}"):
        datasets.load(clinic().assign(suspect=cells))


@pytest.mark.filterwarnings("default::UserWarning")
def test_a_leak_gets_no_verdict_and_the_command_says_how_it_read(tmp_path, capsys):
    frame = clinic().assign(decision=lambda f: f.reward * 3, row=range(200))
    source = str(saved(frame, tmp_path / "log.csv"))
    assert main(["check", source, "--exclude-column", "age"]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert printed.startswith(
        "Read 40 episodes with 200 steps (5 to 5 each), mean return 0.5. episode: episode "
        "observation: x (number), decision (number) action: action (2 choices) reward: reward (one "
        "outcome an episode, paid on its last step) left out: age (excluded), row (a row number"
    )
    assert "too early to say: 'decision' gives the outcome away" in printed


@pytest.mark.parametrize("command", ["check", "fit -o {}/m", "relabel -o {}/o.csv"])
def test_one_giant_episode_is_named(command, tmp_path, capsys):
    source = saved(clinic().assign(episode=1, reward=lambda f: f.x), tmp_path / "log.csv")
    assert main([*command.format(tmp_path).split(), str(source)]) == 1
    assert "one episode of 200 steps" in capsys.readouterr().err


def relabelled(source, output, *flags):
    assert main(["relabel", str(source), "--model", "sparse", "-o", str(output), *flags]) == 0
    return output


def test_from_csv_to_parquet_numbers_are_numbers_and_codes_stay_text(tmp_path):
    frame = clinic().assign(zip="0123", id=[str(2**62 + i) for i in range(199)] + ["NA"], on=True)
    frame.to_csv(tmp_path / "log.csv", sep=";", decimal=",", index=False)
    flags = ["--observation-column", "x"]
    table = pq.read_table(relabelled(tmp_path / "log.csv", tmp_path / "out.parquet", *flags))
    assert table["x"].to_pylist() == frame.x.tolist() and table["zip"][0].as_py() == "0123"
    assert table["id"].to_pylist()[-2:] == [2**62 + 198, None] and table["on"].type == pa.bool_()
    assert table["redistributed_reward"].to_numpy().sum() == pytest.approx(frame.reward.sum() / 5)


def test_parquet_cells_types_and_metadata_are_unchanged(tmp_path):
    given = pa.Table.from_pandas(clinic().astype({"age": "int8", "x": "float32"}))
    given = given.append_column("id", pa.array([2**62 + i for i in range(199)] + [None]))
    given = given.append_column("v", pa.array([[1, 2]] * 200, pa.list_(pa.int16(), 2)))
    pq.write_table(given, tmp_path / "log.parquet")
    table = pq.read_table(relabelled(tmp_path / "log.parquet", tmp_path / "out.parquet"))
    assert table.drop_columns("redistributed_reward").equals(
        pq.read_table(tmp_path / "log.parquet")
    )
    assert table.schema.metadata == given.schema.metadata
    text = pd.read_csv(relabelled(tmp_path / "log.parquet", tmp_path / "out.csv"), dtype=str)
    assert (text.id[198], text.v[0]) == (str(2**62 + 198), "[1, 2]")


@pytest.mark.parametrize("output", ["out.xlsx", "out.jsonl", "out.csv.gz", "out.parquet"])
@pytest.mark.parametrize("source", ["log.xlsx", "log.jsonl", "log.csv"])
def test_any_table_comes_back_in_any_format(source, output, tmp_path):
    frame = clinic(8).round(3).assign(note=np.resize(["a b", "+1+a1", "Zoë"], 40))
    result = relabelled(saved(frame, tmp_path / source), tmp_path / output)
    read = {
        "xlsx": pd.read_excel,
        "jsonl": lambda p: pd.read_json(p, lines=True),
        "gz": pd.read_csv,
    }
    table = read.get(result.suffix[1:], pd.read_parquet)(result)
    table["note"] = table["note"].str.removeprefix("'")
    assert table.pop("redistributed_reward").sum() == pytest.approx(frame.reward.sum() / 5)
    pd.testing.assert_frame_equal(table, frame, check_dtype=False)
