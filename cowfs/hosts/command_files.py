"""The hosts that `install` knows, each with the files of a project that make it run commands."""

COMMAND_FILES: dict[str, tuple[str, ...]] = {
    "claude-code": (".claude", ".mcp.json"),
    "codex": (".codex",),
    "copilot": (
        ".github/agents",
        ".github/copilot",
        ".github/extensions",
        ".github/hooks",
        ".github/lsp.json",
        ".github/mcp.json",
    ),
    "cursor": (".cursor",),
    "opencode": (".opencode", "opencode.json", "opencode.jsonc"),
    "gemini": (".gemini",),
    "vscode": (
        "*.code-workspace",
        ".devcontainer",
        ".devcontainer.json",
        ".vscode/launch.json",
        ".vscode/mcp.json",
        ".vscode/settings.json",
        ".vscode/tasks.json",
    ),
    # It reads nothing from a project.
    "claude-desktop": (),
}
