"""Agent hosts: what their hooks run, the installer, and the MCP server."""
