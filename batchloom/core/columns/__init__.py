"""From a table of Arrow columns to a block of rows."""
