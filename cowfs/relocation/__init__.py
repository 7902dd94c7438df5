"""Finding what names the parent's path, and rewriting it. It may use `tree` and below."""
