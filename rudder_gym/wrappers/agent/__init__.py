"""What redistribution does for the SB3 agent that trains on it. Nothing here imports SB3."""
