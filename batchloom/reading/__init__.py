"""An opened store."""
