"""What runs in the client's process: `exec`, checks, signing, `cowfs git`. It may use `client` and below."""
