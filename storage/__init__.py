"""Bytes at rest: sources, the cache and the published store."""
