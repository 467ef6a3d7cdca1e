"""How well models find withheld rewards."""
