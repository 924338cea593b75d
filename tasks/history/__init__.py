"""This run's rows beside those of the store's last version: what `[check]` judges and the drift summary tells."""
