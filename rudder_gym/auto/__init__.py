"""The default model: reward timing, and choosing among candidate models."""

from rudder_gym.core.registry import declare

declare("auto", "rudder_gym.auto.model")
