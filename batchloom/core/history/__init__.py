"""`[[history]]`: what a row may know of the earlier rows of its key."""
