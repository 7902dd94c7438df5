"""Replaying a workspace's commits, and making a branch of them. It may use `merge` and below."""
