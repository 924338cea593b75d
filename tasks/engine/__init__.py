"""What drives the stages: one attempt at each, the first look at the data, and the dry run."""
