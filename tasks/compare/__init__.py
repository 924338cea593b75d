"""This run's rows beside those of the store's last version: for the holdout, `[check]` and the drift summary."""
