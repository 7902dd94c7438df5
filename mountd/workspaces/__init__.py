"""Fork, capture, mount, discard, runs, and carrying out plans. It may use `repositories` and below."""
