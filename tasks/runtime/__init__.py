"""Where tasks run: threads or a cluster. All of Dask is here."""
