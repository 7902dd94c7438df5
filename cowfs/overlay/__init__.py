"""The live state of one workspace, and its journal. It may use `merge` and below, and knows no FUSE."""
