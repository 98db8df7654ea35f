"""Where Redis is, and the connections to it."""
