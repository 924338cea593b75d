"""Formats whose library yields Arrow tables. Each only says how to get them, and `reader` does the rest."""
