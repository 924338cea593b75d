"""Folders of named objects, on a disk or behind a URL."""
