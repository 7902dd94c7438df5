"""Objects by their hash, and the records that name them. It may use `system`."""
