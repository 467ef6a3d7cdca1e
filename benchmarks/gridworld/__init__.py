"""Prior beliefs in a gridworld."""
