"""Reading a shell command for the files that it names."""

import os
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mountd.hosts.shell import commands


def written(script):
    found = (
        each for command in commands(script, "/top", {"HOME": "/home", "X": "x"}) for each in command.files
    )
    return [
        os.path.normpath(os.path.join(directory, word.text)) for directory, word in found if word.is_written
    ]


@pytest.mark.parametrize(
    ("script", "paths"),
    [
        ("echo rm a > b; cat < c", ["/top/b"]),
        ("cd sub && touch a; (cd ../other; rm b); mkdir c", ["/top/sub/a", "/top/other/b", "/top/sub/c"]),
        ("cp a 'b c' # rm d", ["/top/b c"]),
        ("timeout 5 tee ~/a \"$X\"/b '$X'", ["/home/a", "/top/x/b", "/top/$X"]),
        ("bash -c 'cd /tmp; rm a'", ["/tmp/a"]),
        ("cat > a <<'END'\nrm b\nEND\nrm c", ["/top/a", "/top/c"]),
        ("if true; then rm a; fi", ["/top/a"]),
        ("git commit -m 'rm a'; grep rm b", []),
    ],
)
def test_the_files_that_a_script_writes(script, paths):
    assert written(script) == paths


@given(st.lists(st.text("ab '\"\\$;&|<>()#\n*=", max_size=6), max_size=5))
def test_quoted_words_come_back_as_they_were(words):
    (command,) = commands(shlex.join(["program", *words]), "/", {})
    assert [word.text for word in command.words[1:]] == words
