"""Linux itself: system calls, Landlock, /proc, mounting and process set-up. It uses no other package."""
