"""Each agent host's hook events, and their sessions. It may use `merges` and what lies below that."""
