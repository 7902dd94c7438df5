"""The `cowfs` command. A hook runs for every tool call, so it is told apart before anything is imported."""

import sys


def main() -> None:
    words = sys.argv[1:]
    if len(words) == 3 and words[0] == "hook" and words[1] in ("claude-code", "codex"):
        from cowfs.hosts.hook import main as hook

        hook(words[1], words[2])
    from cowfs.cli import main

    main()
