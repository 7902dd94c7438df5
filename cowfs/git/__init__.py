"""Everything that cowfs asks of the git program. It may use `system`."""
