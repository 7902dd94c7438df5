"""Which operation answers which request."""

import functools
import operator
from collections.abc import Awaitable, Callable
from typing import Any

from cowfs.protocol import requests
from mountd.context import Context
from mountd.operations import (
    agents,
    approve,
    capture,
    daemon,
    diff,
    discard,
    enclose,
    fork,
    fsck,
    gc,
    git,
    lease,
    log,
    mount,
    publish,
    publish_branch,
    rebase,
    resolve,
    restore,
    runs,
    status,
    undo,
    unpublished,
    watch,
)

OPERATIONS: dict[type[requests.Request[Any]], Callable[[Context, Any], Awaitable[object]]] = {
    requests.AfterGit: git.after,
    requests.BeforeGit: git.before,
    requests.CancelRun: runs.cancel,
    requests.Capture: capture.capture,
    requests.Discard: discard.discard,
    requests.Enclose: enclose.enclose,
    requests.FinishRun: runs.finish,
    requests.Fork: fork.fork,
    requests.Fsck: fsck.fsck,
    requests.Gc: gc.gc,
    requests.GetDaemon: daemon.status,
    requests.GetDiff: diff.diff,
    requests.GetLog: log.log,
    requests.GetMerging: git.merging,
    requests.GetStatus: status.status,
    requests.ListAgents: agents.agents,
    requests.ListRuns: runs.list_runs,
    requests.ListUnpublished: unpublished.at_stake,
    requests.Locate: mount.locate,
    requests.Mount: mount.mount,
    requests.Own: discard.own,
    requests.Publish: publish.publish,
    requests.PublishBranch: publish_branch.publish_branch,
    requests.Rebase: rebase.rebase,
    requests.ReleaseLease: lease.release,
    requests.Resolve: resolve.resolve,
    requests.Restore: restore.restore,
    requests.Review: approve.review,
    requests.TakeLease: lease.take,
    requests.Undo: undo.undo,
    requests.Unmount: mount.unmount,
    requests.Watch: watch.watch,
}
REQUEST = functools.reduce(operator.or_, OPERATIONS, requests.StopDaemon)
# They may wait for long, or for gc's gate themselves, so only their locks keep gc out.
WAITING = (
    requests.CancelRun,
    requests.Watch,
    requests.Fsck,
    requests.Gc,
    requests.GetDaemon,
    requests.Publish,
    requests.ReleaseLease,
)
