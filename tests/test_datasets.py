import json
import sys
import warnings

import crafter
import gymnasium as gym
import minari
import numpy as np
import pyarrow.dataset
import pytest
from minari.data_collector import EpisodeBuffer

import rudder_gym as rg
from benchmarks import crafter_player
from rudder_gym.cli import main
from rudder_gym.datasets import load_crafter, load_minari, load_minerl
from tests import recordings
from tests.recordings import OBFUSCATED, PLAIN, minerl_arrays, ore_step, write_minerl, write_run
from tests.tasks import Room


@pytest.mark.parametrize("spelling", ["dollars", "dots", "oldest"])
def test_every_minerl_spelling_gives_the_live_envs_names(spelling, tmp_path):
    episodes = load_minerl(write_minerl(tmp_path, 2, spelling))
    assert episodes.returns.tolist() == [0, 1]
    run, hand = episodes[1], episodes.observation_space["equipped_items"]["mainhand"]["type"]
    assert run.extras["env_rewards"].sum() == 1089
    assert run.observations["inventory"]["iron_ore"].argmax() == ore_step(1) + 1
    assert hand.names[run.observations["equipped_items"]["mainhand"]["type"][0]] == "air"
    assert episodes.action_space["craft"].names[run.actions["craft"][0]] == "none"
    assert load_minerl(tmp_path, success=None).returns.tolist() == [1, 1089]


def test_minerl_folders_as_users_have_them(tmp_path):
    write_minerl(tmp_path, 2, obfuscated=True)
    write_run(tmp_path / PLAIN / "very long", minerl_arrays(1, steps=20_000))
    write_run(tmp_path / PLAIN / "__MACOSX", {})
    (tmp_path / PLAIN / "empty").mkdir()
    for folder in (tmp_path, tmp_path / PLAIN):
        (folder / ".DS_Store").touch(), (folder / "VERSION").touch()
    for episodes in (load_minerl(tmp_path, env_id=PLAIN), load_minerl(str(tmp_path / PLAIN))):
        assert list(map(len, episodes)) == [40, 40, 20_000]
    with pytest.raises(ValueError, match=f"{OBFUSCATED}.*choose one"):
        load_minerl(tmp_path)
    with pytest.raises(ValueError, match="past the limit of 100"):
        load_minerl(tmp_path / PLAIN, max_bytes=100)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": None}, "no array 'reward'"),
        ({"reward": np.full(40, np.nan)}, "nan"),
        ({"observation$inventory$log": np.zeros(40)}, r"log has 40 entries"),
        ({"observation$inventory$log": None}, r"differs from the others.*log"),
        ({"action$craft": np.full(40, "cake")}, "'cake' is outside"),
        ({"action$craft": np.full(40, None)}, "allow_pickle"),
    ],
)
def test_a_damaged_demonstration_is_named_or_skipped(change, message, tmp_path):
    arrays = {k: v for k, v in {**minerl_arrays(0), **change}.items() if v is not None}
    write_run(write_minerl(tmp_path, 3) / PLAIN / "bad", arrays)
    with pytest.raises(ValueError, match=f"bad is damaged.*{message}"):
        load_minerl(tmp_path)
    with pytest.warns(UserWarning, match="skipping.*bad"):
        assert len(load_minerl(tmp_path, skip_damaged=True)) == 3


def test_real_crafter_is_recorded_read_and_wrapped(tmp_path):
    def small_world():
        return crafter.Env(area=(16, 16), length=40, seed=1)

    env = rg.from_gym(crafter.Recorder(small_world(), tmp_path, save_stats=False, save_video=False))
    player, info, played, ended = crafter_player.Player(np.random.default_rng(0)), None, [], False
    env.reset()
    while not ended:
        action = player.act(info)
        _, reward, terminated, truncated, info = env.step(action)
        played.append((action, reward, info["inventory"]["wood"]))
        ended = terminated or truncated
    actions, rewards, wood = zip(*played, strict=True)
    (episode,) = load_crafter(tmp_path)
    assert truncated and episode.truncated
    np.testing.assert_array_equal(episode.actions, actions)
    np.testing.assert_allclose(episode.rewards, rewards)
    np.testing.assert_array_equal(episode.observations["inventory"]["wood"], [0, *wood])
    assert episode.observations["inventory"]["health"][0] == 9
    assert load_crafter(tmp_path, success="collect_diamond").returns.tolist() == [0]
    with pytest.raises(ValueError, match="'diamond' is not one of"):
        load_crafter(tmp_path, success="diamond")

    seen = load_crafter(tmp_path, images=True)
    better = rg.Episode(seen[0].observations[:20], episode.actions[:19], np.ones(19))
    model = rg.AdditiveModel().fit(
        rg.Episodes([*seen, better], seen.observation_space, env.action_space)
    )
    assert rg.collect(rg.RewardRedistribution(small_world(), model, learn=False), 1)[
        0
    ].rewards.all()


@pytest.fixture
def write_minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def write(episodes, observations=lambda episode: episode.observations, **options):
        buffers = [
            EpisodeBuffer(
                observations=observations(e),
                actions=e.actions,
                rewards=e.rewards,
                terminations=np.arange(len(e)) == len(e) - 1,
                truncations=np.zeros(len(e), bool),
                infos={},
            )
            for e in episodes
        ]
        spaces = {name: getattr(episodes, name) for name in ("observation_space", "action_space")}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return minari.create_dataset_from_buffers("play-v0", buffers, **spaces, **options)

    return write


def test_minari_by_id_folder_or_object(write_minari, tmp_path):
    episodes = rg.collect(Room(), 3)
    dataset = write_minari(episodes)
    for source in (dataset, "play-v0", tmp_path / "play-v0", dataset.spec.data_path):
        loaded = load_minari(source)
        np.testing.assert_equal(loaded[2].observations, episodes[2].observations)
        np.testing.assert_array_equal(loaded.returns, episodes.returns)


def test_minari_episodes_that_lack_their_last_observation_are_refused(write_minari, episodes):
    with pytest.raises(ValueError, match=r"episode 0.*T\+1"):
        load_minari(write_minari(episodes[:2], lambda episode: episode.observations[:-1]))


def test_a_minari_file_is_not_allowed_to_make_an_env(write_minari, episodes, tmp_path):
    write_minari(episodes[:2])
    path = tmp_path / "play-v0" / "data" / "metadata.json"
    path.write_text(
        json.dumps({**json.loads(path.read_text()), "action_space": 0}).replace("action_space", "x")
    )
    with pytest.raises(ValueError, match="lists no spaces"):
        load_minari("play-v0")


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[minari\]"'):
        load_minari("play-v0")


@pytest.mark.parametrize("kind", ["minerl", "obfuscated", "crafter", "minari"])
def test_the_command_fits_and_explains(kind, write_minari, episodes, tmp_path, capsys):
    source, happened = {
        "minerl": lambda: ([write_minerl(tmp_path)], "iron_ore +1"),
        "obfuscated": lambda: (
            [write_minerl(tmp_path, obfuscated=True) / OBFUSCATED],
            "iron_ore +1",
        ),
        "crafter": lambda: (
            [recordings.write_crafter(tmp_path), "--success=collect_wood"],
            "wood +1",
        ),
        "minari": lambda: ([write_minari(episodes).id], "observation["),
    }[kind]()
    source, model, picture = list(map(str, source)), str(tmp_path / "model"), tmp_path / "plot.png"
    assert main(["fit", *source, "-o", model]) == 0
    assert "On unseen episodes it explains" in capsys.readouterr().out
    assert main(["explain", model, *source, "-o", str(picture)]) == 0
    assert happened in capsys.readouterr().out.split("what happened")[1].splitlines()[1]
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit {0}/nowhere -o {0}/model", "nowhere is not a Minari dataset"),
        ("fit {0} -o {0}", "is a folder"),
        ("fit {0} -o {0}/model --images", "--images does not apply to MineRL"),
        ("fit {0} -o {0}/model --success 4096", "nothing to learn"),
        ("fit {0} -o {0}/model --success diamond", "'diamond'"),
        ("fit {0} -o {0}/model --keys pov", "no entry 'pov'"),
        ("explain {0}/absent {0}", "absent"),
        ("explain {0}/MineRLObtainDiamond-v0/run-00/metadata.json {0}", "damaged"),
    ],
)
def test_the_commands_errors_are_one_line(command, message, tmp_path, capsys):
    write_minerl(tmp_path, 4)
    assert main([word.format(tmp_path) for word in command.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_the_plot_shows_credit_rewards_and_labels(tmp_path):
    episodes = load_minerl(write_minerl(tmp_path))
    model, run = rg.HopfieldModel().fit(episodes), episodes[3]
    (ax,) = rg.plot_credit(model, run, top=1).axes
    np.testing.assert_allclose(ax.lines[0].get_ydata()[1:-1], model.redistribute(run)[1:-1])
    assert [line[0, 0] for line in ax.collections[0].get_segments()] == [2, ore_step(3), 39]
    assert [(text.get_text(), text.xy[0]) for text in ax.texts] == [
        ("craft=1: iron_ore +1", ore_step(3) + 1)
    ]


def test_minari_data_may_hold_actions_that_the_env_clipped(write_minari):
    episodes = rg.collect(
        gym.make("Pendulum-v1", max_episode_steps=3), 1, lambda _: np.float32([2.1])
    )
    assert load_minari(write_minari(episodes))[0].actions.max() == pytest.approx(2.1)


def test_a_long_arrow_episode_is_read_whole_or_refused(write_minari, monkeypatch):
    write = pyarrow.dataset.write_dataset

    def write_in_order(*arguments, preserve_order=True, **options):
        # Minari passes an option of pyarrow 21, and job-shop-lib requires an older pyarrow.
        write(*arguments, use_threads=False, **options)

    monkeypatch.setattr(pyarrow.dataset, "write_dataset", write_in_order)
    long = rg.Episode(np.zeros(40_001, int), np.zeros(40_000, int), np.ones(40_000))
    episodes = rg.Episodes([long], gym.spaces.Discrete(2), gym.spaces.Discrete(2))
    dataset = write_minari(episodes, data_format="arrow")
    if len(dataset[0].rewards) == 40_000:  # Minari 0.5 cuts it short
        assert load_minari(dataset).returns.tolist() == [40_000]
        dataset.storage.update_episode_metadata([{"total_steps": 50_000}], [0])
    with pytest.raises(ValueError, match=r"0,000 steps, but Minari hands back only"):
        load_minari(dataset)


def write_task(folder, paid, ingots=0):
    """Run i is paid `paid[i]` on its last step, and run 0 gets `ingots` on the way."""
    for index, last in enumerate(paid):
        arrays = minerl_arrays(0)
        arrays["reward"][-1] = last
        if ingots and not index:
            arrays["observation$inventory$iron_ingot"][21:], arrays["reward"][20] = (
                ingots,
                128 * ingots,
            )
        write_run(folder / f"run-{index}", arrays)
    return folder


@pytest.mark.parametrize(
    ("task", "paid", "ingots", "returns"),
    [
        ("MineRLTreechop-v0", [3, 5], 0, [4, 6]),
        ("MineRLNavigateDense-v0", [0, 100], 0, [1, 101]),
        ("MineRLObtainIronPickaxe-v0", [128, 256], 0, [0, 1]),
        ("MineRLObtainDiamond-v0", [128, 256], 0, [0, 0]),
        ("MineRLObtainDiamondDense-v0", [0, 1024], 8, [0, 1]),
        ("MineRLObtainIronPickaxeDense-v0", [0, 256], 3, [0, 1]),
        ("renamed", [0, 1024], 0, [0, 1]),
    ],
)
def test_success_is_the_tasks_own(task, paid, ingots, returns, tmp_path):
    assert load_minerl(write_task(tmp_path / task, paid, ingots)).returns.tolist() == returns


def test_dense_data_without_an_inventory_is_judged_by_its_last_payment(tmp_path):
    folder = tmp_path / "MineRLObtainDiamondDenseVectorObf-v0"
    for name, rewards in (("ingots", [1024, 256, 0]), ("with a diamond", [1024, 256, 1024])):
        vectors = {"observation$vector": np.zeros((4, 2)), "action$vector": np.zeros((3, 2))}
        write_run(folder / name, {"reward": np.array(rewards), **vectors})
    assert load_minerl(folder).returns.tolist() == [0, 1]
    with pytest.raises(ValueError, match="pays by quantity"):
        load_minerl(folder, success=256)


def test_the_command_can_keep_minerls_own_rewards(tmp_path, capsys):
    source = str(write_minerl(tmp_path, 4))
    assert main(["fit", source, "-o", str(tmp_path / "model"), "--success", "none"]) == 0
    assert "mean return 545" in capsys.readouterr().out


def test_crafter_takes_its_seed_and_keeps_its_pictures_shape(tmp_path):
    def first_pictures(seed):
        world = crafter.Env(area=(16, 16), size=(72, 45))
        env = rg.from_gym(crafter.Recorder(world, tmp_path, save_video=False, save_episode=False))
        pictures = env.reset(seed=seed)[0], env.reset()[0]
        assert pictures[1] in env.observation_space
        np.testing.assert_array_equal(pictures[1], world.render())
        return np.array(pictures)

    first = first_pictures(1)
    np.testing.assert_array_equal(first, first_pictures(1))
    assert (first != first_pictures(2)).any() and (first[0] != first[1]).any()
