"""What the hooks of agent hosts run, the installer, and the MCP server. It may use the API and below."""
