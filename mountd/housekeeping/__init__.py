"""gc and fsck."""
