"""Prior beliefs in backgammon."""
