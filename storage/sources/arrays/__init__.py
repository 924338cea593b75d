"""The readers of array files."""
