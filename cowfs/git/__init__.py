"""Everything that cowfs asks of the git program."""
