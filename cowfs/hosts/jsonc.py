"""Editing JSON as text, so that the user's comments, order and layout stay."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_TOKEN = re.compile(rf"(?P<comment>//[^\n]*|/\*.*?\*/)|{_STRING}|[{{}}\[\],:]|[^\s{{}}\[\],:/]+|/", re.DOTALL)


@dataclass
class _Node:
    # The offset at which the value starts, or its key if it has one.
    start: int
    key: str | None
    end: int = 0
    # The offset of the comma after the value.
    comma: int | None = None
    children: list["_Node"] = field(default_factory=list)


def loads(text: str) -> Any:
    """Parse JSON that may have comments and trailing commas. A JSONDecodeError names the line."""
    plain, previous = list(text), None
    for token in _TOKEN.finditer(text):
        if token["comment"]:
            plain[token.start() : token.end()] = re.sub(r"[^\n]", " ", token[0])
            continue
        if previous and previous[0] == "," and token[0] in "]}":
            plain[previous.start()] = " "
        previous = token
    return json.loads("".join(plain)) if previous else {}


def add(text: str, keys: Sequence[str], value: object, *, to_a_list: bool) -> str:
    """Return `text` with `value` set at `keys`, which must be absent, or appended to the list there."""
    if not any(not token["comment"] for token in _TOKEN.finditer(text)):
        text += "{}\n"
    node, data, rest = _parse(text), loads(text), list(keys)
    while rest and isinstance(data, dict) and rest[0] in data:
        node, data = [child for child in node.children if child.key == rest[0]][-1], data[rest.pop(0)]
    if not isinstance(data, dict if rest else list):
        line = text.count("\n", 0, node.start) + 1
        raise ValueError(f"line {line} should hold {'an object' if rest else 'a list'}")
    value = [value] if to_a_list and rest else value
    for key in reversed(rest[1:]):
        value = {key: value}
    step = match[0] if (match := re.search(r"(?m)^[ \t]+(?=\")", text)) else "  "
    outer = re.split(r"\S", text[text.rfind("\n", 0, node.start) + 1 :], maxsplit=1)[0]
    item = (f"{json.dumps(rest[0])}: " if rest else "") + json.dumps(value, indent=step)
    item = f"\n{item}".replace("\n", f"\n{outer}{step}")
    # Insert after any comment that follows the last member.
    at, last = len(text[: node.end - 1].rstrip()), node.children[-1] if node.children else None
    closing = "" if last or "\n" in text[at : node.end] else f"\n{outer}"
    item = (item + "," * bool(last and last.comma) + closing).replace(
        "\n", "\r\n" if "\r\n" in text else "\n"
    )
    if last and last.comma is None:
        return text[: last.end] + "," + text[last.end : at] + item + text[at:]
    return text[:at] + item + text[at:]


def remove(text: str, keys: Sequence[str], is_ours: Callable[[str | None, Any], bool]) -> str:
    """Return `text` without the members or items at `keys` whose key and value pass `is_ours`."""
    while loads(text):
        node: _Node | None = _parse(text)
        for key in keys:
            node = (
                next((child for child in reversed(node.children) if child.key == key), None) if node else None
            )
        children = node.children if node else []
        index = next((n for n, child in enumerate(children) if is_ours(child.key, _value(text, child))), None)
        if index is None:
            break
        child, previous = children[index], children[index - 1] if index else None
        before = text[: child.start].rstrip(" \t")
        after = (
            text[child.end :]
            if child.comma is None
            else text[child.end : child.comma] + text[child.comma + 1 :]
        )
        # The member's line goes too, unless that would put what follows into a comment.
        if re.match(r"[ \t]*\r?\n", after) or "//" not in text[previous.end if previous else 0 : child.start]:
            before = before.removesuffix("\n").removesuffix("\r")
        if child.comma is None and previous and previous.comma is not None:
            before = before[: previous.comma] + before[previous.comma + 1 :]
        text = before + after
    return text


def _value(text: str, node: _Node) -> Any:
    own = text[node.start : node.end]
    return loads(own) if node.key is None else loads(f"{{{own}}}")[node.key]


def _parse(text: str) -> _Node:
    """The tree of the positions of the values in `text`, which `loads` must accept."""
    stack, key = [_Node(0, None)], None
    tokens = [token for token in _TOKEN.finditer(text) if not token["comment"]]
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        if following and following[0] == ":":
            key = token
        elif token[0] == ",":
            stack[-1].children[-1].comma = token.start()
        elif token[0] in "]}":
            stack.pop().end = token.end()
        elif token[0] != ":":
            node = _Node((key or token).start(), json.loads(key[0]) if key else None, token.end())
            stack[-1].children.append(node)
            stack, key = [*stack, node] if token[0] in "[{" else stack, None
    return stack[0].children[0]
