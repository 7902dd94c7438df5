"""The provider: pyfuse3 over an overlay, one process for each mount. It may use `overlay` and below."""
