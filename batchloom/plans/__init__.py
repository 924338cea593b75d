"""Arrays with an item for each row or example, which are read and worked on a range at a time, and never held whole."""
