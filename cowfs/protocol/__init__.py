"""The messages between clients, mountd and providers."""
