"""What happens around a run: comparing, publishing and clearing up."""
