"""Immutable trees, the content that they name, and their differences."""
