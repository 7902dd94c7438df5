"""The messages between clients, mountd and providers. Only those for providers use `tree`."""
