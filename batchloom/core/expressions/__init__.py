"""The entries of `[[preprocess]]` on Arrow tables, for a run and for serving alike."""
