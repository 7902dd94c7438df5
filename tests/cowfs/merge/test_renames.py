"""Merging renames, attributes, encodings and hard links, on real mounts."""

import pytest

import cowfs
from tests.support.sandbox import LINES, files_of

EDITED = LINES.replace("line 2", "edited")


@pytest.mark.parametrize("command", ["publish", "rebase"])
@pytest.mark.parametrize("renamer", ["parent", "child"])
def test_edits_and_new_files_follow_a_renamed_directory(box, command, renamer):
    box.commit({"old/text": LINES, "old/other": "other\n", ".gitignore": "*.o\n"})
    mount = box.fork()
    one, other = (box.root, mount) if renamer == "parent" else (mount, box.root)
    box.sh("mv old new; echo more >> new/text", one)
    box.write({"old/text": EDITED, "old/sub/added": "added\n"}, other)
    target = box.root if command == "publish" else mount
    before, done = files_of(target), box.json(command, "w")
    assert "old/sub/added is now new/sub/added" in done["warnings"][0]
    assert box.sh("ls; cat new/text new/sub/added", target) == f"new\n{EDITED}more\nadded\n"
    box.cowfs("undo", done["operation"])
    assert files_of(target) == before
    box.sh(f"cowfs {command} w; cowfs publish w; cowfs rebase w")
    assert files_of(mount) == files_of(box.root) and len(files_of(mount)) == 4


@pytest.mark.parametrize("renamer", ["parent", "child"])
def test_a_publish_that_is_undone_after_a_rebase_can_be_made_again(box, renamer):
    box.commit({"old/text": LINES})
    mount = box.fork()
    one, other = (box.root, mount) if renamer == "parent" else (mount, box.root)
    box.sh("mv old new", one)
    box.write({"old/text": EDITED, "old/added": "added\n"}, other)
    before, operation = files_of(box.root), box.json("publish", "w")["operation"]
    published = files_of(box.root)
    box.sh(f"cowfs rebase w; cowfs undo {operation}; cowfs rebase w")
    assert files_of(box.root) == before
    box.cowfs("publish", "w")
    assert files_of(box.root) == published


def test_a_conflict_in_a_renamed_file_names_all_three_versions(box):
    box.commit({"text": LINES})
    mount = box.fork()
    box.write({"text": EDITED}, mount)
    box.sh("mv text moved; sed -i 's/line 2/parent/' moved")
    (conflict,) = box.json("publish", "w", code=1)["conflicts"]
    assert (conflict["path"], conflict["kind"]) == ("moved", "text")
    assert [(conflict[side]["path"], conflict[side]["id"]) for side in ("base", "ours", "theirs")] == [
        ("text", box.sh("git rev-parse HEAD:text").strip()),
        ("moved", box.sh("git hash-object moved").strip()),
        ("text", box.sh("git hash-object text", mount).strip()),
    ]
    box.refused("rebase", "w", code=1)
    box.sh("grep -q edited moved; test ! -e text; sed -i /^[=\\<\\>]/d moved; cowfs rebase --abort", mount)
    assert files_of(mount) == {"text": (0o100644, EDITED.encode())}


@pytest.mark.parametrize("named", ["text", "moved"])
def test_a_rename_is_published_whole(box, named):
    box.commit({"text": LINES, "other": "old"})
    box.sh("mv text moved; echo more >> moved; echo new > other", box.fork())
    box.cowfs("publish", "w", "--", named)
    assert box.sh("ls; cat other") == "moved\nother\nold"
    assert box.changes() == {"other": "modified"}


@pytest.mark.parametrize(("encoding", "end"), [("utf-16", "\r\n"), ("latin-1", "\r")])
def test_text_that_git_takes_for_binary_or_one_line(box, encoding, end):
    def saved(text):
        return {"text": ("é" + text).replace("\n", end).encode(encoding)}

    box.commit(saved(LINES))
    mount = box.fork()
    box.write(saved(EDITED), mount)
    box.write(saved(LINES + "more"))
    box.cowfs("publish", "w")
    assert (box.root / "text").read_bytes() == saved(EDITED + "more")["text"]
    box.write(saved("one\n"), mount)
    box.refused("rebase", "w", code=1)
    assert "markers" in box.refused("rebase", "w", "--continue", code=1)


def test_attributes_are_read_as_git_reads_them(box):
    box.commit({"docs/.gitattributes": "\r\n# all of them\r\n*.md merge=union\r\n", "docs/a.md": "start\n"})
    box.sh("echo child >> docs/a.md", box.fork())
    box.sh("echo parent >> docs/a.md; cowfs publish w")
    assert (box.root / "docs/a.md").read_text() == "start\nparent\nchild\n"


def test_hard_links_stay_linked(box):
    box.sh("echo old > one; ln one two")
    mount, sibling = box.fork(), box.fork("sibling")
    box.sh("echo new >> one; cowfs publish; cowfs rebase sibling", mount)
    for place in (box.root, sibling):
        assert box.sh("echo later >> two; cat one", place) == "old\nnew\nlater\n"


def test_a_special_file_is_a_conflict_of_its_own_kind(box):
    box.commit({"text": LINES})
    box.sh("echo more >> text", box.fork())
    box.sh("rm text; mkfifo text")
    (conflict,) = box.json("publish", "w", code=1)["conflicts"]
    assert (conflict["kind"], conflict["ours"]["type"]) == ("special file", "special")


def test_links_of_ignored_files_come_back_with_undo(box):
    box.commit({".gitignore": "build/\n", "source": "text"})
    box.sh("mkdir build; ln source build/copy; echo built > build/one; ln build/one build/two")
    operation = cowfs.open(box.root).git(["clean", "-qfdx"]).operation
    assert not (box.root / "build").exists()
    box.cowfs("undo", operation)
    assert box.sh("echo more >> build/one; cat build/two build/copy") == "built\nmore\ntext"


def test_links_between_ignored_files_travel(box):
    box.commit({".gitignore": "build/\n"})
    mount, sibling = box.fork(), box.fork("sibling")
    box.sh("mkdir build; echo built > build/one; ln build/one build/two", mount)
    box.sh("cowfs publish w --include-ignored; cowfs rebase sibling --ignored")
    for place in (sibling, box.root):
        assert box.sh("echo more >> build/one; cat build/two", place) == "built\nmore\n"
