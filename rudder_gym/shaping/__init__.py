"""The reward shapers, free of any environment API."""
