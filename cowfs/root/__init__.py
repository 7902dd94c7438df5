"""Scanning, watching and keeping the files of a real directory. It may use `merge` and below."""
