"""The commands, and how they look on a terminal."""
