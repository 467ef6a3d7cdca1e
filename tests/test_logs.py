"""Tables as people save them in; relabelled tables out."""

import csv
import io
import re

import numpy as np
import pandas as pd
import pytest

import rudder_gym as rg
from rudder_gym import datasets
from rudder_gym._util import trees
from rudder_gym.cli import main
from rudder_gym.datasets.tables import files

CLEAN = """patient,day,marker,ward,drug,outcome
ann,2024-01-30,0.5,east,A,0
ann,2024-02-01,1250.25,west,none,0
ann,2024-02-13,-2,west,B,1.5
bob,2024-01-30,3,east,B,0
bob,2024-03-02,4,east,A,-1
"""
COLUMNS = {"episode": "patient", "action": "drug", "reward": "outcome", "order": "day"}
FLAGS = [word for name, column in COLUMNS.items() for word in (f"--{name}-column", column)]
HEADER, *LINES = CLEAN.splitlines()


@pytest.fixture
def read(tmp_path):
    def read(text, saved_as="utf-8", **options):
        (tmp_path / "log.csv").write_bytes(text.encode(saved_as))
        return datasets.load(tmp_path / "log.csv", **COLUMNS | options)

    return read


def contents(episodes):
    return [
        [values.tolist() for _, values in trees.leaves((e.observations, e.actions, e.rewards))]
        for e in episodes
    ]


EXPECTED = [
    [[0.5, 1250.25, -2, -2], [0, 1, 1, 1], [0, 2, 1], [0, 0, 1.5]],
    [[3, 4, 4], [0, 0, 0], [1, 0], [0, -1]],
]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def with_rewards(*cells):
    rows = (f"{line.rsplit(',', 1)[0]},{cell}" for line, cell in zip(LINES, cells, strict=True))
    return "\n".join([HEADER, *rows])


def with_dates(spelling):
    rows = [line.split(",") for line in LINES]
    rows = [[row[0], f'"{pd.Timestamp(row[1]):{spelling}}"', *row[2:]] for row in rows]
    return "\n".join([HEADER, *map(",".join, rows)])


SAVED = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "thousands": SEMICOLONS.replace("1250", "1.250"),
    "quoted thousands": CLEAN.replace("1250.25", '"1,250.25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Visits, 2024\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\nbob", "\n\n,,,,,\nbob") + "\n\n",
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "letter case": CLEAN.replace("patient", "Patient").replace("east,B", "EAST,b"),
    "spaces": CLEAN.replace(",", " , "),
    "interleaved": "\n".join([HEADER, *(LINES[i] for i in (2, 4, 0, 3, 1))]),
    "day first": with_dates("%d.%m.%Y"),
    "month first": with_dates("%m/%d/%Y"),
    "month names": with_dates("%b %d, %Y"),
    "percent": re.sub(",(east|west)", r"%,\1", CLEAN),
    "units": re.sub(",(east|west)", r" kg,\1", CLEAN),
    "currency": re.sub(r"(\d),(-?)([\d.]+,[ew])", r"\1,\2$\3", CLEAN),
    "outcome in the last row": with_rewards("", "", 1.5, "", -1),
    "outcome in every row": with_rewards(1.5, 1.5, 1.5, -1, -1),
    "outcome in the first row": with_rewards(1.5, "", "", -1, "NA"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_same_episodes(form, read):
    episodes = read(SAVED[form])
    assert contents(episodes) == EXPECTED
    assert episodes.action_space.names == ("a", "b", "none")
    assert [episode.extras["name"] for episode in episodes] == ["ann", "bob"]


def test_frames_and_parquet_files_give_them_too(tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN), parse_dates=["day"], keep_default_na=False)
    frame.to_parquet(tmp_path / "log.parquet")
    indexed = frame.set_index(["patient", "day"]).astype({"drug": "category"})
    for source in (frame, indexed, tmp_path / "log.parquet"):
        assert contents(datasets.load(source, **COLUMNS)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (HEADER, "no rows"),
        (CLEAN.replace("drug", "dose"), "no column 'drug'; row 1 has"),
        (CLEAN.replace("ward", "DRUG").replace("drug", "Drug"), "more than one column"),
        (CLEAN.replace(",3,", ",<5,"), "row 5, column 'marker' holds '<5'"),
        (CLEAN.replace("1250.25", "1250,25"), "row 3.*more cells than the header"),
        (CLEAN.replace("1250.25", '"12,5"'), "row 3, column 'marker' holds '12,5'"),
        (
            CLEAN.replace(",A,", ",1,").replace(",B,", ",2,").replace("none", ""),
            "row 3.*lack a num",
        ),
        (CLEAN.replace(",3,", ",none,"), "row 5, column 'marker'.*0 or missing"),
        (re.sub(",(0.5|3|4),", ",<5,", CLEAN), "row 2, column 'marker' holds '<5'"),
        (CLEAN.replace(",3,", ",3 kg,"), "row 5, column 'marker' holds '3 kg'"),
        (CLEAN.replace("bob", "1.23457E+17"), "row 5, column 'patient'.*rounded"),
        (with_rewards(1, 1, 1, 5, 5.01), "row 6, column 'outcome' holds '5.01'.*reward_per"),
        (with_rewards("", 2, "", -1, ""), "row 3.*episode's outcome.*this step's reward"),
        (with_rewards(2, "", 2, -1, -1), "row 2.*episode's outcome.*this step's reward"),
        (CLEAN + ",,,,,0.5\n", "row 7, column 'patient'.*needs its episode"),
        (CLEAN.replace("bob,2024-03", "Bob,2024-03"), "row 6.*letter case"),
        (CLEAN.replace("2024-02-01", "soon"), "row 3, column 'day' holds 'soon'"),
        (with_rewards(0, 0, 1, "", ""), "row 5, column 'outcome'.*no reward at all"),
        (with_rewards(*["yes"] * 5), "row 2, column 'outcome' holds 'yes'"),
        (f"{HEADER}\na,01/02/2024,1,e,A,0\na,02/01/2024,1,e,A,1", "day or the month"),
        (f"{HEADER}\na,1,1.234,e,A,0".replace(",", ";"), "row 2.*decimal or a thousand"),
    ],
)
def test_what_is_unclear_is_named(text, message, read):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_options_settle_what_a_file_cannot_show(read, monkeypatch):
    unclear = f"{HEADER}\na,1,1.234,e,A,2\na,2,1,e,A,2".replace(",", ";")
    assert contents(read(unclear, decimal=","))[0][::3] == [[1234, 1, 1], [2, 2]]
    assert read(unclear, decimal=".", reward_per="episode")[0].rewards.tolist() == [0, 2]
    with pytest.raises(ValueError, match="name its encoding"):
        read(CLEAN.replace("west", "wést"), "cp1252")
    assert contents(read(CLEAN, "utf-16", encoding="utf-16")) == EXPECTED
    monkeypatch.setattr(files, "MAX_BYTES", 100)
    with pytest.raises(ValueError, match="past the limit of 100"):
        read(CLEAN)


def test_a_missing_number_is_the_latest_or_the_median_and_is_flagged(read):
    ann, bob = read(CLEAN.replace("1250.25", "").replace(",3,", ",N/A,"), observation="marker")
    assert contents([ann, bob])[0][:2] == [[0.5, 0.5, -2, -2], [0, 1, 0, 0]]
    assert contents([ann, bob])[1][:2] == [[0.5, 4, 4], [1, 0, 0]]


def test_mixed_units_are_not_taken_for_categories_in_silence(read):
    with pytest.warns(UserWarning, match="'marker' is read as categories"):
        read(CLEAN.replace(",east", " kg,east").replace(",west", " g,west"))


def test_ties_keep_their_order_in_the_table(read):
    with pytest.warns(UserWarning, match="tie in their order"):
        assert contents(read(CLEAN.replace("02-01", "01-30"))) == EXPECTED


def test_reward_per_settles_what_blanks_and_odd_cells_leave_open(read):
    blanks = with_rewards("", 2, "", -1, "")
    for per, first in ("step", [0, 2, 0]), ("episode", [0, 0, 2]):
        assert read(blanks, reward_per=per)[0].rewards.tolist() == first
    assert read(with_rewards(0, 0, 1, "", ""), reward_per="step").returns.tolist() == [1, 0]
    assert read(with_rewards(1, 1, 1, 5, 5.01), reward_per="step").returns.tolist() == [3, 10.01]
    assert read(with_rewards(-1, -1, -1, -1, 9)).returns.tolist() == [-3, 8]
    assert read(with_rewards(*[True] * 3, False, False)).returns.tolist() == [1, 0]


def test_a_last_row_without_an_action_is_the_final_observation(read):
    ann, _ = read(CLEAN.replace("west,B", "west,"))
    assert contents([ann]) == [[[0.5, 1250.25, -2], [0, 1, 1], [0, 2], [0, 1.5]]]


def visits(count, seed=0):
    """Drug A earns 1 while the marker is high, and only the total is logged."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"patient": np.repeat(np.arange(count), 8), "day": [*range(8)] * count})
    frame["high"], frame["drug"] = rng.integers(2, size=8 * count), rng.choice([*"AB"], 8 * count)
    earned = frame["high"] * (frame["drug"] == "A")
    frame["outcome"] = earned.groupby(frame["patient"]).transform("sum")
    return frame, earned.to_numpy()


class Memorises(rg.ReturnModel):
    """Pays the return of an episode that it has seen on the first step, and otherwise nothing."""

    def fit(self, episodes):
        self.known = {id(episode) for episode in episodes}
        return self

    def predict(self, episode):
        return np.full(len(episode), episode.total_reward * (id(episode) in self.known))

    tracker = None


def test_no_episode_is_relabelled_by_a_model_that_has_seen_it(episodes, tmp_path):
    for old, new in zip(episodes, Memorises().fit(episodes).relabel(episodes), strict=True):
        np.testing.assert_array_equal(new.rewards, old.rewards)
    rg.AdditiveModel().fit(episodes[:32]).save(tmp_path / "model")
    model = rg.load_model(tmp_path / "model")
    relabelled = model.relabel(episodes)
    np.testing.assert_allclose(relabelled.returns, episodes.returns, atol=1e-9)
    is_direct = [
        np.array_equal(new.rewards, model.redistribute(old))
        for old, new in zip(episodes, relabelled, strict=True)
    ]
    assert is_direct == [False] * 32 + [True] * 16
    with pytest.warns(UserWarning, match="may overfit"):
        (alone,) = model.relabel(episodes[:1])
    np.testing.assert_array_equal(alone.rewards, model.redistribute(episodes[0]))


def test_episodes_add_up_only_where_categories_agree(read):
    frame, _ = visits(24)
    ours, other = (datasets.load(f, **COLUMNS) for f in (frame, frame.replace("B", "C")))
    assert (ours + ours[:2]).returns.tolist() == [*ours.returns, *ours.returns[:2]]
    with pytest.raises(ValueError, match="same action_space"):
        ours + other


def test_the_command_returns_the_users_table_with_the_credit(tmp_path, capsys):
    frame, earned = visits(48)
    frame["note"] = np.resize(["=1+1", "-3,5", "007", "", "+44 20", "Zoë;", "-A1"], len(frame))
    shuffled = np.random.default_rng(0).permutation(len(frame))
    frame["high"] = frame["high"].map({0: "0,00", 1: "1,00"})
    text = "\ufeffOur visits\n" + frame.iloc[shuffled].to_csv(sep=";", index=False)
    (tmp_path / "in.csv").write_text(text, encoding="utf-8")
    command = ["relabel", str(tmp_path / "in.csv"), *FLAGS, "--observation-column", "high", "-o"]
    assert main([*command, str(tmp_path / "out.csv")]) == 0
    assert "observation.high" in capsys.readouterr().out
    before, after = (
        list(csv.reader(io.StringIO((tmp_path / name).read_text("utf-8")), delimiter=";"))
        for name in ("in.csv", "out.csv")
    )
    assert (after[0][0], after[1]) == ("\ufeffOur visits", [*before[1], "redistributed_reward"])
    quoted = {cell: f"'{cell}" for cell in ("=1+1", "+44 20", "-A1")}
    assert [row[:-1] for row in after[2:]] == [[quoted.get(c, c) for c in r] for r in before[2:]]
    credit = np.array([float(row[-1].replace(",", ".")) for row in after[2:]])
    assert np.corrcoef(credit, earned[shuffled])[0, 1] > 0.99

    assert main([*command, str(tmp_path / "." / "in.csv")]) == 1
    assert "never overwritten" in capsys.readouterr().err
    assert (tmp_path / "in.csv").read_text("utf-8") == text
