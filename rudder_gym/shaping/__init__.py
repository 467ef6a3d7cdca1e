"""The reward rules, free of any environment API."""
