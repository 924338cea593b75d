"""Speed and memory, measured as whole processes beside peers that do the same job."""
