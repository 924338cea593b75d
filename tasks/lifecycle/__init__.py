"""What happens around a run: finding what it takes over, publishing and clearing up."""
