"""The full soak. `make soak` runs this file."""

import os
import time

import pytest

from tests.support import soak


@pytest.mark.timeout(0)
def test_soak(box):
    seed = int(os.environ.get("COWFS_SEED", time.time()))
    print(f"seed {seed}")
    soak.run(box, int(os.environ.get("COWFS_KILLS", 1000)), seed)
