"""Key-chest as a Gymnasium environment."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rudder_gym.envs.key_chest.rules import LEFT, RIGHT, Rules

_CELL_PIXELS = 32
_COLOURS = {
    ".": (235, 235, 235),
    "S": (170, 170, 170),
    "K": (240, 190, 40),
    "C": (140, 85, 40),
    "O": (60, 170, 90),
    "A": (40, 90, 200),
}


class KeyChestEnv(gym.Env[np.ndarray, int]):
    """Fetch keys from one end of a corridor and carry them to the chest at the other.

    ## Description
    After each move: on the key cell the agent gains a key, up to `keys`; on the start cell it
    loses all it holds with `loss_probability`; on the chest cell with `keys` keys it opens the
    chest for good. The task is from Widrich et al. (2021).

    ## Action Space
    `Discrete(2)`: 0 is left, 1 is right. A move into a wall stays put.

    ## Observation Space
    float32 from 0 to 1: on key, on chest, and keys just lost (if they can be). `fully_observed`
    adds position, step / horizon, chest opened, and `keys` bits "holds more than i keys".
    `random_features` appends as many fair random bits as there are features.

    ## Rewards
    1 on the last step if the chest was opened, and otherwise 0.

    ## Episode End
    Always `terminated`, after `horizon` steps.

    ## Arguments
    The corridor has `length` cells. By default the start is the middle one, and key and chest lie
    halfway from it to the left and right walls. `render_mode` is "ansi" or "rgb_array".
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        *,
        length: int = 9,
        key_position: int | None = None,
        start_position: int | None = None,
        chest_position: int | None = None,
        keys: int = 1,
        loss_probability: float = 0.0,
        horizon: int = 32,
        fully_observed: bool = False,
        random_features: bool = False,
        render_mode: str | None = None,
    ) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise ValueError(f"render_mode must be 'ansi' or 'rgb_array', got {render_mode!r}")
        self.rules = Rules(
            length,
            length // 4 if key_position is None else key_position,
            length // 2 if start_position is None else start_position,
            length - 1 - (length - 1) // 4 if chest_position is None else chest_position,
            keys,
            loss_probability,
            horizon,
            fully_observed,
            random_features,
        )
        self.observation_space = spaces.Box(0, 1, (self.rules.observation_size,), np.float32)
        self.action_space = spaces.Discrete(2)  # type: ignore[assignment]
        self.render_mode = render_mode
        self.state = self.rules.start
        self._step = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self._step = self.rules.start, 0
        return self.rules.observe(self.state, 0, self.np_random), {"is_success": False}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if np.shape(action) or action not in (LEFT, RIGHT):
            raise ValueError(f"action {action!r} is outside the space {self.action_space}")
        if self._step == self.rules.horizon:
            raise gym.error.ResetNeeded("the episode has ended; call reset()")
        unlucky = self.np_random.random() < self.rules.loss_probability
        self.state = self.rules.move(self.state, int(action), unlucky)
        self._step += 1
        ended, success = self._step == self.rules.horizon, bool(self.state.opened)
        observation = self.rules.observe(self.state, self._step, self.np_random)
        info = {"is_success": bool(ended and success)}
        return observation, float(ended and success), bool(ended), False, info

    def render(self) -> Any:
        """Show K(ey), S(tart), C(hest) or O(pen chest), the A(gent) and the keys it holds."""
        rules, state = self.rules, self.state
        cells = ["."] * rules.length
        cells[rules.key_position], cells[rules.start_position] = "K", "S"
        cells[rules.chest_position] = "O" if state.opened else "C"
        if self.render_mode == "ansi":
            cells[state.position] = "A"
            counts = f"keys {state.held}/{rules.keys}  step {self._step}/{rules.horizon}"
            return f"|{''.join(cells)}|  {counts}\n"
        if self.render_mode == "rgb_array":
            row = np.array([[_COLOURS[cell] for cell in cells]], np.uint8)
            picture = row.repeat(_CELL_PIXELS, axis=0).repeat(_CELL_PIXELS, axis=1)
            left = state.position * _CELL_PIXELS
            agent = picture[8:-8, left + 8 : left + _CELL_PIXELS - 8]
            agent[:] = _COLOURS["A"]
            agent[6:-6, 2 : 2 + 12 * state.held // rules.keys] = _COLOURS["K"]
            return picture
        return None


def rules_of(env: gym.Env) -> Rules:
    """The rules of a key-chest environment, wrapped or not."""
    if not isinstance(env.unwrapped, KeyChestEnv):
        raise TypeError(f"this needs a key-chest environment, got {env}")
    return env.unwrapped.rules
