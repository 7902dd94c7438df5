"""`make bench`: cowfs side by side with git worktree and fuse-overlayfs."""
