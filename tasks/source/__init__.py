"""What is known of the source before any stage runs: its files, how they are cut, and its columns' types."""
