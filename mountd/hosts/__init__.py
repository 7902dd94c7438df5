"""What mountd does for the hooks of agent hosts."""
