"""Episodes from an off-policy agent's replay buffer."""

import copy

from stable_baselines3.common.buffers import ReplayBuffer

from rudder_gym.data.episodes import Episode, Episodes
from rudder_gym.wrappers.agent.replay_rows import ReplayRows


def load_replay_buffer(buffer: ReplayBuffer) -> Episodes:
    """The whole episodes in `buffer`, oldest first, with the env's own rewards if known."""
    rows, spaces = ReplayRows(copy.copy(buffer)), (buffer.observation_space, buffer.action_space)
    episodes = [
        Episode.played(
            *rows.steps(span), rows.own_rewards(span).tolist(), rows.timed_out(span), *spaces
        )
        for span in rows.episodes(range(buffer.n_envs))
    ]
    return Episodes(episodes, *spaces)
