"""Read-only views of earlier results, which several stages share."""
