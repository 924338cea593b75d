"""Arrays in, arrays out: the arithmetic that plans and statistics are made of."""
