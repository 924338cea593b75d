"""One stage a module. None imports another."""
