"""The live, writable state of one workspace. It knows nothing of FUSE."""
