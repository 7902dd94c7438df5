"""Private repositories, and questions to the root's. It may use `backends`, `roots` and `state`."""
