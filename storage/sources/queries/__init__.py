"""A query as the source."""
