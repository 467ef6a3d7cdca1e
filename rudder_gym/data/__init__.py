"""Episodes: collecting, recording, storing and sampling them."""
