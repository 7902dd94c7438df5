"""Reading a real directory: scanning, watching and keeping."""
