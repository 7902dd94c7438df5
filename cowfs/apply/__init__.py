"""Carrying a plan out on a directory."""
