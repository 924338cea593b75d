"""Data that is given from Python."""
