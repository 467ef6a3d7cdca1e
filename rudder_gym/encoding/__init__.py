"""From observations and actions to named, scaled columns, and from pictures to events."""
