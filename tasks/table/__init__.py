"""What several stages make of the table and of earlier results: fields, times, statistics, joined tables."""
