"""The cowfs daemon: one for each state directory. `daemon` starts it, and `context` wires its parts."""
