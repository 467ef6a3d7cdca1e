"""The findings of a diagnosis, the verdict that follows from them, and both in plain words."""

import textwrap
from dataclasses import dataclass

MIN_EPISODES = 24
"""With fewer episodes, nothing is tested."""
MIN_OFF_MEDIAN = 4
"""Nor is it unless this many returns differ from the median."""
_MIN_DELAY = 1.5
"""In steps. An agent's own value function bridges a delay of one."""
_MIN_IMPROVEMENT = 0.05
"""Advise more episodes if doubling them raised the held-out R² by more than this."""


@dataclass(frozen=True)
class Diagnosis:
    """What `diagnose` measured. Printed, it is a paragraph that ends with the next thing to try.

    Attributes:
        episodes: How many were examined.
        steps: In those episodes.
        unusual_returns: How many of their returns differ from the median.
        timing: "at the end", "in lumps" (segment sums), "lagged" or "on time".
        late_share: The share of all reward, by absolute value, that comes late.
        delay: The mean steps from credit to its payment, or None if no credit was found.
        explained: The share of the late reward's variance that a model explains on unseen episodes.
        explained_by_half: The same from half as many episodes.
        control: The same where the rewards were shuffled.
        is_convincing: Whether the model beats a guess significantly, and so has say.
        action_share: The partial R² of the action for upcoming credit, given the observation. It is
            0 if that is not significant.
        seconds_per_step: An estimate of what the wrapper adds to a step, refits included.
        leaks: A table's columns that give the outcome away before the actions could.
    """

    episodes: int
    steps: int
    unusual_returns: int
    timing: str = "at the end"
    late_share: float = 0.0
    delay: float | None = None
    explained: float = 0.0
    explained_by_half: float = 0.0
    control: float = 0.0
    is_convincing: bool = False
    action_share: float = 0.0
    seconds_per_step: float = 0.0
    leaks: tuple[str, ...] = ()

    @property
    def helps(self) -> bool | None:
        """Whether redistribution should help, or None if these episodes cannot tell."""
        return self._verdict()[0]

    @property
    def advice(self) -> str:
        """Why, and the next thing to try."""
        return self._verdict()[1]

    @property
    def is_testable(self) -> bool:
        """Whether a model was tried: on enough episodes that differ, and that leak nothing."""
        is_enough = self.episodes >= MIN_EPISODES and self.unusual_returns >= MIN_OFF_MEDIAN
        return is_enough and self.steps > self.episodes and not self.leaks

    @property
    def needs_more_episodes(self) -> bool:
        """Whether a model still improves with the number of episodes."""
        return self.explained - max(self.explained_by_half, 0) > _MIN_IMPROVEMENT

    def __str__(self) -> str:
        verdict = {
            True: "It should help",
            False: "It will hardly help",
            None: "It is too early to say",
        }
        sentences = [*self._findings(), f"{verdict[self.helps]}: {self.advice}"]
        return textwrap.fill(" ".join(sentences), 100)

    def _verdict(self) -> tuple[bool | None, str]:
        if self.leaks:
            return None, (
                f"{', '.join(map(repr, self.leaks))} gives the outcome away before the actions "
                "could. Exclude what was filled in later, and check again."
            )
        if self.steps == self.episodes:
            return False, "each episode has one step, so no reward comes late."
        if self.episodes < MIN_EPISODES:
            return None, f"a test needs {MIN_EPISODES} episodes. Record more, or shorter ones."
        if self.unusual_returns < MIN_OFF_MEDIAN:
            return None, (
                "nearly all returns are equal. Record play that sometimes succeeds and sometimes "
                "fails, or give the wrapper a few successes as demonstrations."
            )
        if not self.late_share or (self.timing == "on time" and not self.is_convincing):
            return False, "no reward was found that comes late for a reason. Train without it."
        if not self.is_convincing and self.needs_more_episodes:
            return None, "the model's gain could still be chance. Try four times the episodes."
        if not self.is_convincing:
            return False, (
                "nothing before the end predicts the outcome. Add what decides it to the "
                "observation, try many more episodes, or give the wrapper a few demonstrations."
            )
        if self.delay is not None and self.delay < _MIN_DELAY:
            return False, "the reward comes almost as soon as it is earned. Train without it."
        if not self.action_share:
            return False, (
                "the credit goes to things that the actions were not seen to change. If they act "
                "slowly, test the wrapper with rudder_gym.sb3.compare."
            )
        return True, (
            "add RewardRedistribution, or relabel the logs. An unwrapped agent may do as well on "
            "an easy task, which only training shows: use rudder_gym.sb3.compare."
        )

    def _findings(self) -> list[str]:
        found = [f"Examined {self.episodes:,} episodes, with {self.steps:,} steps."]
        if not self.is_testable:
            return found
        if not self.late_share:
            return [*found, "All reward comes on time."]
        when = {"lagged": "with a lag", "on time": "at the end, beside rewards on time"}
        found.append(
            f"{self.late_share:.0%} of the reward comes {when.get(self.timing, self.timing)}"
            + (f", on average {self.delay:.0f} steps after it is earned." if self.delay else ".")
        )
        explained, half, control = (
            f"{max(share, 0):.0%}"
            for share in (self.explained, self.explained_by_half, self.control)
        )
        more = "would help" if self.needs_more_episodes else "would add little"
        found += [
            f"On unseen episodes a model explains {explained} of how that varies, against "
            f"{control} with shuffled rewards.",
            f"From half the episodes it explains {half}, so a few more {more}.",
        ]
        if self.is_convincing:
            found.append(
                f"Given what was seen, the action accounts for {self.action_share:.0%} of the "
                "credit that follows."
            )
        return [
            *found,
            f"Online, learning that adds up to {1000 * self.seconds_per_step:.2g} ms a step.",
        ]
