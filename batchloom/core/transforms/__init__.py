"""What is fitted on the train rows. Writing a version and serving share it."""
