"""What the `cowfs` command imports."""

import sys


def test_clients_import_nothing_heavy(box):
    script = "import sys, cowfs.cli; cowfs.cli.run(['agents']); print(*sys.modules)"
    modules = box.run([sys.executable, "-c", script]).stdout.split()
    assert "cowfs.cli.agents" in modules
    assert not {"trio", "lmdb", "pyfuse3", "rich", "mountd"}.intersection(modules)
