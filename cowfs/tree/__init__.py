"""Immutable trees, the content that they name, and their differences. It may use `store` and `git`."""
