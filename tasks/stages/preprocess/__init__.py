"""Join, derive, filter and call, file by file."""
