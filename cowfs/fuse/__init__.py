"""The provider: pyfuse3 over an overlay, one process for each mount."""
