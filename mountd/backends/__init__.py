"""How a workspace is served: the interface, and FUSE with its supervisor. It may use `state`."""
