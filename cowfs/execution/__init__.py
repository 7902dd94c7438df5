"""Running a command in a workspace, inside a mount namespace made by bubblewrap."""
