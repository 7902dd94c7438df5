"""Carrying a plan out on a directory, all or nothing. It may use `merge` and below."""
