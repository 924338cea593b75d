"""The stages, and the graph that joins them."""
