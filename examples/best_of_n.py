"""Let N agents try one task at once, and publish the smallest change that passes the tests.

python best_of_n.py 4 'my-agent "fix the failing test"' 'make test'
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import cowfs

count, agent, tests = int(sys.argv[1]), sys.argv[2], sys.argv[3]


def attempt(number: int, workspace: cowfs.Workspace) -> int | None:
    """The size of its patch, if it changed something and the tests pass."""
    workspace.run(["sh", "-c", agent], env={**os.environ, "ATTEMPT": str(number)}, timeout=1800)
    return (
        (len(workspace.diff().patch) or None) if workspace.run(["sh", "-c", tests], timeout=600).ok else None
    )


root = cowfs.open()
start = root.capture()
with ExitStack() as stack, ThreadPoolExecutor(count) as pool:
    workspaces = [stack.enter_context(root.fork(source=start)) for _ in range(count)]
    sizes = list(pool.map(attempt, range(count), workspaces))
    passed = [(size, number) for number, size in enumerate(sizes) if size]
    if not passed:
        sys.exit("no attempt passed")
    _, best = min(passed)
    print(f"published attempt {best}; `cowfs undo {workspaces[best].publish().operation}` takes it back")
