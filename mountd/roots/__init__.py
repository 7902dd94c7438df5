"""Scanning and watching the roots that are in use, and keeping their ignored files. It may use `state`."""
