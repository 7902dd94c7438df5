"""What several test files share. Tests import from here, never from each other."""

import pytest

pytest.register_assert_rewrite("tests.support.hosts", "tests.support.sandbox", "tests.support.soak")
