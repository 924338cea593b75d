"""What drives the stages: the first look at the data, one attempt at each stage, publishing and pruning."""
