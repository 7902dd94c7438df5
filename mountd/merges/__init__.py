"""Publish with checks and holds, rebase, undo, followers and status. It may use `workspaces` and below."""
