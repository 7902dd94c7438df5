"""The cowfs daemon: one for each state directory."""
