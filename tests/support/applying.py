"""Laying out small trees, and applying a plan to one without mountd."""

import os
import tempfile
from pathlib import Path

from cowfs.apply import applier
from cowfs.apply.staging import create_staging, remove_staging, stage_copies, staging_names

STAGING = staging_names("test")[0]


def lay_out(scratch, layout):
    top = Path(tempfile.mkdtemp(dir=scratch))
    for name, kind in layout.items():
        if any(other.startswith(name + "/") for other in layout):
            continue
        path = top / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind == "link":
            path.symlink_to("nowhere")
        else:
            path.write_text(kind)
            path.chmod(0o755 if kind == "run" else 0o644)
    return top


def prepare(library, target, plan):
    staging = os.fsencode(target) + b"/" + STAGING
    create_staging(staging)
    stage_copies(library.contents, staging, applier.entries_to_stage(plan.steps))
    return lambda: applier.verify(os.fsencode(target), STAGING, plan.steps, "op")


def finish(target, decision):
    set_aside = applier.roll_forward(os.fsencode(target), decision)
    remove_staging(os.fsencode(target) + b"/" + STAGING)
    return set_aside
