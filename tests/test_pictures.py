import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecTransposeImage

import rudder_gym as rg
from benchmarks.credit.agreement import agreement
from rudder_gym.core.capabilities import regions_of
from rudder_gym.data import buffer, recorder
from rudder_gym.data.pictures import pool
from rudder_gym.sb3 import RedistributionCallback, VecRedistribution
from tests.learners import learner_of
from tests.picture_tasks import DRAWINGS, RGB, Coins, assert_finds_the_rewards, withheld
from tests.tasks import TMaze


def beside(env, other, other_space):
    """`env` with its picture in a Dict, beside `other(env)`."""
    space = spaces.Dict(pov=env.observation_space, other=other_space)
    return gym.wrappers.TransformObservation(env, lambda p: {"pov": p, "other": other(env)}, space)


def with_a_clock(env):
    return beside(env, lambda env: np.float32([env.t]), spaces.Box(0, 99, (1,)))


def a_good_episode():
    return max(withheld(rg.collect(Coins(), 8, seed=5)), key=lambda episode: episode.total_reward)


@pytest.fixture(scope="module")
def fitted():
    return assert_finds_the_rewards(Coins())


@pytest.mark.parametrize("drawing", DRAWINGS)
def test_a_lone_pixel_gets_its_credit_however_it_is_drawn(drawing):
    assert assert_finds_the_rewards(Coins(DRAWINGS[drawing])).choice == "picture"


@pytest.mark.parametrize(
    "make",
    [
        lambda: Coins(side=100),
        lambda: Coins(DRAWINGS["booleans"], side=5),
        lambda: gym.wrappers.FrameStackObservation(Coins(), 4),
        lambda: gym.wrappers.FrameStackObservation(Coins(DRAWINGS["grey"]), 3, padding_type="zero"),
        lambda: with_a_clock(Coins()),
    ],
)
def test_sizes_stacks_and_dicts(make):
    assert_finds_the_rewards(make())


@pytest.mark.parametrize("bounds", [(-np.inf, np.inf, np.float32), (0, 255, np.uint8)])
def test_a_loosely_declared_picture_is_read_as_it_comes(bounds):
    env = rg.DelayedReward(Coins(lambda grid: np.array([0.1, 0.9, 0.5])[grid], side=32))
    env.observation_space = spaces.Box(*bounds[:2], (32, 32), bounds[2])
    paid = [episode.rewards for episode in rg.collect(rg.RewardRedistribution(env), 48)[-8:]]
    true = [episode.rewards for episode in rg.collect(Coins(side=32), 48)[-8:]]
    assert agreement(paid, true) > 0.9


def test_noise_and_missing_depths_do_not_hide_an_object():
    rng = np.random.default_rng(0)

    def draw(grid):
        picture = np.array([0.1, 0.9, 0.5])[grid] + rng.normal(0, 0.02, grid.shape)
        return np.where((grid == 0) & (rng.random(grid.shape) < 0.01), np.inf, picture)

    assert_finds_the_rewards(Coins(draw), rg.PictureModel())


def test_the_right_action_can_depend_on_what_is_shown():
    class Cue(Coins):
        def step(self, action):
            reward = float(self.shown and action == 1)
            self.shown = self.np_random.random() < 0.5
            self.t += 1
            return self.picture(self.shown), reward, self.t == self.steps, False, {}

        def reset(self, **options):
            self.shown = False
            return super().reset(**options)

    assert "* (action=1)" in assert_finds_the_rewards(Cue()).describe()


def test_events_add_to_terms_of_the_action_and_of_other_entries():
    class Costly(Coins):
        tip = 0.0

        def step(self, action):
            paid, self.tip = self.tip - 0.3 * action, self.np_random.random()
            picture, reward, *rest = super().step(action)
            return picture, reward + paid, *rest

    env = beside(Costly(), lambda env: np.float32([env.tip]), spaces.Box(0, 1, (1,)))
    assert "observation.other" in assert_finds_the_rewards(env, count=64).describe()


def test_a_picture_that_explains_nothing_is_not_used():
    coins = Coins()
    space = spaces.Dict(pov=coins.observation_space, state=TMaze.observation_space)
    env = gym.wrappers.TransformObservation(
        TMaze(), lambda state: {"pov": coins.picture(False), "state": state}, space
    )
    coins.reset(seed=0)
    model = rg.AutoModel().fit(rg.collect(env, 64))
    assert model.say == 1 and "picture" in model.errors and "pov" not in model.describe()
    model.check_spaces(spaces.Dict(state=TMaze.observation_space), TMaze.action_space)


@pytest.mark.parametrize("seed", range(3))
def test_shuffled_returns_move_nothing(seed):
    played = withheld(rg.collect(Coins(side=10), 64, seed=seed))
    order = np.random.default_rng(seed).permutation(len(played))
    shuffled = played.replaced(
        e.with_rewards(played[i].rewards) for e, i in zip(played, order, strict=True)
    )
    assert rg.AutoModel().fit(shuffled).say == 0


def test_a_few_outliers_are_not_explained_by_chance_events():
    played = withheld(rg.collect(Coins(side=10), 48))
    for episode in played[:6]:
        episode.rewards[-1] += 1
    assert rg.PictureModel().fit(played).describe().count("observation:") == 1


def test_rewards_that_come_on_time_stay():
    played = rg.collect(Coins(side=10), 64)
    model = rg.AutoModel().fit(played[:60])
    for episode in played[60:]:
        np.testing.assert_allclose(model.redistribute(episode), episode.rewards, atol=1e-9)


def test_a_late_bonus_beside_rewards_on_time_goes_to_its_events():
    played = rg.collect(Coins(side=10), 64)
    stones = [(e.observations[1:] == RGB[2]).all(axis=-1).any(axis=(1, 2)) for e in played]
    bonuses = withheld(played.replaced(map(rg.Episode.with_rewards, played, stones)))
    mixed = played.replaced(
        e.with_rewards(e.rewards + b.rewards) for e, b in zip(played, bonuses, strict=True)
    )
    paid = rg.AutoModel().fit(mixed[:-1]).redistribute(mixed[-1])
    assert np.corrcoef((paid - played[-1].rewards)[1:-1], stones[-1][1:-1])[0, 1] > 0.99


def test_segment_sums_go_to_their_events():
    model = rg.AutoModel().fit(rg.collect(rg.DelayedReward(Coins(), every=4), 48))
    true, late = (rg.collect(env, 1, seed=9)[0] for env in (Coins(), rg.DelayedReward(Coins(), 4)))
    np.testing.assert_allclose(model.redistribute(late), true.rewards, atol=1e-6)


def test_a_score_that_shows_a_late_reward_does_not_keep_it_late():
    class Rounds(Coins):
        """Coins are won early in each round of 16 steps, and shown and paid at its end."""

        steps, won = 48, 0

        def step(self, action):
            picture, reward, *rest = super().step(action * (self.t % 16 < 6))
            self.won, self.true = self.won + reward, reward
            if self.t % 16:
                return picture, 0.0, *rest
            picture[0, : int(self.won)], paid, self.won = 255, self.won, 0
            return picture, paid, *rest

    played = rg.collect(Rounds(), 33)
    coins = (played[-1].observations[1:] == RGB[1]).all(axis=-1).any(axis=(1, 2))
    paid = rg.AutoModel().fit(played[:-1]).redistribute(played[-1])
    np.testing.assert_allclose(paid, coins, atol=1e-6)


def test_trackers_and_files_agree_with_predict(fitted, tmp_path):
    episode = a_good_episode()
    expected = fitted.predict(episode)
    fitted.save(tmp_path / "model")
    whole, blind = rg.load_model(tmp_path / "model").tracker(), fitted.tracker()
    for t, step in enumerate(episode.steps()):
        guess = blind.peek(*step[:2])
        assert whole.step(*step) == pytest.approx(expected[t])
        assert blind.step(*step[:2]) == pytest.approx(guess)
        assert abs(guess - expected[t]) <= 1 + 1e-6  # only this step's coin is unknown


def test_a_model_fits_the_same_picture_with_its_channels_first(fitted):
    first = Coins(DRAWINGS["colour, channels first"])
    frozen = rg.RewardRedistribution(rg.DelayedReward(first), fitted, learn=False)
    paid, true = (rg.collect(env, 1, seed=3)[0].rewards for env in (frozen, Coins()))
    np.testing.assert_allclose(paid, true, atol=1e-6)


def test_a_model_of_pooled_pictures_fits_the_whole_ones():
    env = Coins(lambda grid: RGB[grid].repeat(4, axis=0).repeat(4, axis=1), side=8)
    space = spaces.Box(0, 255, (8, 8, 3), np.uint8)
    pooled = gym.wrappers.TransformObservation(env, lambda p: pool(p[None])[0], space)
    model, episode = assert_finds_the_rewards(pooled), rg.collect(env, 1, seed=7)[0]
    model.check_spaces(env.observation_space, env.action_space)
    np.testing.assert_allclose(
        np.diff(model.predict(episode), prepend=0), episode.rewards, atol=1e-6
    )


def test_errors_name_the_cause(fitted):
    with pytest.raises(
        ValueError, match=r"needs observation with .* \(24, 24, 3\), .*\(30, 30, 3\)"
    ):
        rg.RewardRedistribution(Coins(side=30), fitted)
    with pytest.raises(ValueError, match="needs the picture observation"):
        rg.RewardRedistribution(TMaze(), fitted)
    for model in ("picture", rg.AutoModel(candidates=["picture"])):
        with pytest.raises(ValueError, match="finds no picture in MultiBinary"):
            rg.RewardRedistribution(TMaze(), model)


def play_vec(venv, steps):
    """The rewards that were paid, and the original ones, under random actions."""
    venv.seed(0)
    venv.reset()
    rng = np.random.default_rng(0)
    results = [
        venv.step(rng.integers(venv.action_space.n, size=venv.num_envs)) for _ in range(steps)
    ]
    return np.array([rewards for _, rewards, _, _ in results])


@pytest.mark.parametrize(
    "stack",
    [
        lambda venv: VecFrameStack(venv, 4),
        lambda venv: VecFrameStack(VecTransposeImage(venv), 2),
    ],
)
@pytest.mark.parametrize("wrap", [lambda env: env, with_a_clock])
def test_learning_online_under_sb3s_picture_wrappers(stack, wrap):
    late = stack(DummyVecEnv([lambda: rg.DelayedReward(wrap(Coins()))] * 4))
    paid, true = play_vec(VecRedistribution(late), 144), play_vec(DummyVecEnv([Coins] * 4), 144)
    np.testing.assert_allclose(paid[-24:], true[-24:], atol=1e-5)


def test_breakout_under_the_atari_wrapper():
    env = AtariWrapper(gym.make("ale_py:BreakoutNoFrameskip-v4"), terminal_on_life_loss=False)
    played = rg.collect(gym.wrappers.FrameStackObservation(env, 4), 32)
    model = rg.AutoModel().fit(withheld(played[:24]))
    paid = [model.redistribute(episode) for episode in withheld(played[24:])]
    assert agreement(paid, [episode.rewards for episode in played[24:]]) > 0.5


def test_a_replay_buffer_is_relabelled_from_pictures():
    venv = VecRedistribution(DummyVecEnv([lambda: rg.DelayedReward(Coins(DRAWINGS["grey"]))]))
    agent = DQN("MlpPolicy", venv, buffer_size=600, learning_starts=600, seed=0)
    stored = agent.learn(480, RedistributionCallback()).replay_buffer
    coins = (stored.next_observations[:468, 0] == 220).any(axis=(1, 2))
    np.testing.assert_allclose(stored.rewards[:468, 0], coins, atol=1e-5)


def test_an_episode_that_lost_its_pictures_keeps_its_rewards_in_a_replay_buffer(monkeypatch):
    venv = VecRedistribution(DummyVecEnv([lambda: rg.DelayedReward(Coins(DRAWINGS["grey"]))]))
    agent = DQN("MlpPolicy", venv, buffer_size=600, learning_starts=600, seed=0)
    agent.learn(300, callback := RedistributionCallback())
    monkeypatch.setattr(recorder, "MAX_FRAME_BYTES", 100)
    stored = agent.learn(24, callback, reset_num_timesteps=False).replay_buffer.rewards[:, 0]
    assert stored[288:299].any() and not stored[300:311].any() and stored[311] >= 1


def test_a_fitted_model_works_beside_entries_that_it_does_not_read():
    model = assert_finds_the_rewards(with_a_clock(Coins()), rg.AutoModel(keys=["pov"]))
    env = beside(rg.DelayedReward(Coins()), lambda env: "text", spaces.Text(9))
    paid = rg.collect(rg.RewardRedistribution(env, model), 3)[-1].rewards
    np.testing.assert_allclose(paid, rg.collect(Coins(), 3)[-1].rewards, atol=1e-6)


@pytest.mark.parametrize("make", [Coins, lambda: with_a_clock(Coins(DRAWINGS["floats from -1"]))])
def test_a_learner_resumes_with_its_pictures(make, tmp_path):
    first, second = (rg.RewardRedistribution(rg.DelayedReward(make())) for _ in range(2))
    rg.collect(first, 5)
    first.save_learner(tmp_path / "learner")
    second.load_learner(tmp_path / "learner")
    ours, theirs = (rg.collect(env, 24, seed=1) for env in (first, second))
    np.testing.assert_array_equal([e.rewards for e in ours], [e.rewards for e in theirs])
    assert second.model.choice == "picture" and second.model.say == 1


def test_a_learner_keeps_only_what_its_model_asks_for():
    def remembered(model):
        wrapped = rg.RewardRedistribution(rg.DelayedReward(with_a_clock(Coins())), model)
        rg.collect(wrapped, 1)
        episode = learner_of(wrapped).episodes[0]
        return episode.observations["pov"].shape[1:], [f.shape for f in episode.frames.values()]

    assert remembered("auto") == ((8, 8), [(24, 24, 3)])
    assert remembered(rg.AutoModel(keys=["other"])) == ((8, 8), [])
    assert remembered(rg.SparseModel(keys=["pov"])) == ((8, 8, 3), [])
    assert remembered(rg.AutoModel(features=lambda seen: seen["other"])) == ((24, 24, 3), [])


def test_short_of_memory_a_learner_drops_old_pictures_and_keeps_their_episodes(monkeypatch):
    monkeypatch.setattr(buffer, "MAX_BYTES", 600_000)
    wrapped = rg.RewardRedistribution(rg.DelayedReward(with_a_clock(Coins())))
    rg.collect(wrapped, 90)
    episodes = learner_of(wrapped).episodes
    assert len(episodes) == 90 and episodes[-1].frames and not episodes[0].frames
    assert sum(frames.nbytes for e in episodes for frames in e.frames.values()) <= 600_000
    assert wrapped.model.errors["picture"] < 0.05 and wrapped.model.say == 1


def test_an_episode_with_too_many_pictures_is_learned_from_without_them(monkeypatch):
    monkeypatch.setattr(recorder, "MAX_FRAME_BYTES", 100)
    wrapped = rg.RewardRedistribution(rg.DelayedReward(with_a_clock(Coins())))
    rg.collect(wrapped, 10)
    assert not any(episode.frames for episode in learner_of(wrapped).episodes)
    assert wrapped.model.episodes_fitted > 4 and "pov" not in wrapped.model.describe()


def test_the_plot_shows_frames_and_marks_the_coin(fitted):
    episode = a_good_episode()
    top = rg.top_steps(fitted, episode, 2)
    for step in top:
        (region,) = regions_of(fitted, episode, step.step)
        coin = (episode.observations[step.step + 1] == RGB[1]).all(axis=-1)
        np.testing.assert_array_equal(region.mask, coin)
        assert step.changes == f"action={episode.actions[step.step]}: {region.event}"
        assert "colour (248, 200, 0)" in region.event
    frames = [ax for ax in rg.plot_credit(fitted, episode, top=2).get_axes() if ax.images]
    assert len(frames) == 4 and all(ax.collections for ax in frames)
    first = min(step.step for step in top)
    np.testing.assert_allclose(frames[0].images[0].get_array(), episode.observations[first] / 250)


@pytest.mark.parametrize("drawing", ["booleans", "floats from -1"])
def test_any_model_of_pictures_is_plotted_with_frames(drawing, tmp_path):
    played = withheld(rg.collect(Coins(DRAWINGS[drawing]), 8))
    figure = rg.plot_credit(rg.AdditiveModel().fit(played), played[0], top=3)
    figure.savefig(tmp_path / "plot.png")
    assert sum(bool(ax.images) for ax in figure.get_axes()) == 6
