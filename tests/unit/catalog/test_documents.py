import gzip
import json
import resource
import subprocess
import sys

import pytest

from toolcrib.errors import Invalid, NotFound
from toolcrib.formats.documents import parse, read

TOOLS = [{"name": "é", "input_schema": {}}, {"name": "b", "input_schema": {}}]
LINES = "\n\n".join(json.dumps(each, ensure_ascii=False) for each in TOOLS)
YAML = "- name: é\n  input_schema: &none {}\n- name: b\n  input_schema: *none\n"


@pytest.mark.parametrize(
    "text", [json.dumps(TOOLS, indent=1), LINES, YAML], ids=["json", "lines", "yaml"]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(text, encoding):
    data = text.replace("\n", "\r\n").encode(encoding)
    assert parse(data) == parse(gzip.compress(data)) == TOOLS


def test_yaml_scalars_follow_version_1_2():
    text = "200: [on, no, 2024-01-01, 1:30, 010, 0x1F, 1e3, ~, True, '1', !!str 2]\nnull: 1"
    assert parse(text.encode()) == {
        "200": ["on", "no", "2024-01-01", "1:30", 10, 31, 1000.0, None, True, "1", "2"],
        "null": 1,
    }


def test_a_yaml_enum_of_strings_keeps_its_spellings():
    assert parse(b"enum: [007, 2.10, x]\ntype: string")["enum"] == ["007", "2.10", "x"]
    assert parse(b"enum: [007, null]\ntype: [string, 'null']")["enum"] == ["007", None]
    assert parse(b"enum: [007, 2.10]\ntype: number")["enum"] == [7, 2.1]


def test_json_lines_files_may_be_joined_with_their_byte_order_marks():
    assert parse('\ufeff{"a": 1}\r\n'.encode() * 2) == [{"a": 1}, {"a": 1}]


def test_yaml_may_hold_the_stray_characters_of_published_descriptions():
    text = "a: |\n  \t\n  it\x92s\u2028here\nb: 1"
    assert parse(text.encode()) == {"a": "\nit s here\n", "b": 1}


def test_in_a_yaml_merge_own_keys_win_and_then_the_first():
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc:\n  x: 0\n  <<: [*a, *b]"
    assert parse(text.encode())["c"] == {"x": 0, "y": 1, "z": 2}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b'{"a": 1}\n{"a": }', "JSON.*line 2"),
        (b'[{"name": "a"}, {"na', "JSON"),
        (b"a: [1\nb: 2", "YAML.*line"),
        (b"a: &a [*a]", "anchor"),
        (b"name: caf\xe9", "UTF-8"),
        (gzip.compress(b"[1]")[:-9], "gzip"),
        (b"<!doctype html>", "HTML"),
    ],
    ids=range(8),
)
def test_a_broken_file_is_refused_with_the_cause(data, cause):
    with pytest.raises(Invalid, match=cause):
        parse(data)


def test_a_missing_file_is_named():
    with pytest.raises(NotFound, match="nothing"):
        read("nothing.json")


BOMBS = {
    "aliases": lambda: (
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    ).encode(),
    "long aliases": lambda: b"- &a " + b"x" * 100_000 + b"\n- *a" * 10_000,
    "modest aliases": lambda: b"- &a [" + b"x," * 1000 + b"]" + b"\n- *a" * 1000,
    "yaml values": lambda: gzip.compress(b"- x\n" * 11_000_000, 1),
    "gzip": lambda: gzip.compress(b" " * 10_000_000) * 500,
    "values": lambda: gzip.compress(b"[" + b"[]," * 20_000_000 + b"[]]", 1),
    "json depth": lambda: b"[" * 1_000_000,
    "yaml depth": lambda: b"- " * 1_000_000,
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_bomb_is_refused_within_a_gigabyte(bomb):
    script = "import sys; from toolcrib.formats.documents import parse; "
    script += "parse(sys.stdin.buffer.read())"
    result = subprocess.run(
        [sys.executable, "-c", script],
        input=BOMBS[bomb](),
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30)),
    )
    assert b"TooLarge" in result.stderr.splitlines()[-1]


def test_a_redirect_is_followed_only_within_the_origin(site):
    site.pages |= {"/a": "/b", "/b": TOOLS, "/c": site.url.replace("127.0.0.1", "localhost") + "/b"}

    assert read(f"{site.url}/a") == TOOLS
    with pytest.raises(Invalid, match="redirects"):
        read(f"{site.url}/c")
    assert site.asked == ["/a", "/b", "/c"]
