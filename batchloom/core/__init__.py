"""Settings, errors and arithmetic: nothing here reads or writes a file."""
