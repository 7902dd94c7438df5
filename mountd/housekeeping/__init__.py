"""gc, fsck and repair. It may use `merges` and what lies below that."""
