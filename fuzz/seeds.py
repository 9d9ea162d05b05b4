"""The inputs that each fuzz target starts from: the labelled cases, the manual's examples, and a few more."""

import json
import re
import runpy
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SAMPLE_LEDGER = ROOT / "daemon/crates/ledger/tests/ledger/format-1"
TRIED_CALL = (
    'tool = "git_push"\nargs = { path = "/srv/share/a.md", branch = "main", force = true, n = [3], o.m = "v1" }\n'
)
CONDITIONS = """[[rules]]
verdict = "ask"
when = { "**.m" = { regex = '^v\\d+$' }, n = { min = 1, max = 9 }, path = { glob = "*.md", max_length = 40 } }
"""
FIREWALL = {"allow_list": ["read"], "arg_constraints": {"read": {"path": "SANDBOX:/srv"}}, "deny_behavior": "block"}
SCHEMA = {
    "properties": {"a": {"anyOf": [{"$ref": "#/$defs/b"}]}, "c": {"items": {"format": "path"}, "enum": []}},
    "$defs": {"b": {"description": "The SQL statement to run"}},
}
REPLIES = [
    {"uri": "file:///a", "blob": "cGFzc3dvcmQ9aHVudGVyMg=="},
    {"env": [{"name": "API_KEY", "value": "a"}], "argv": ["--password", 1234], "credentials": {"a": 1}},
]
MESSAGES: list[dict[str, Any]] = [
    {"method": "tools/call", "params": {"name": "a\n", "arguments": {"n": [1.5, -0.0, 10**30, None]}}},
    {"result": {"content": [{"type": "text", "text": "\ud83d"}]}},
    {"id": "a", "error": {"code": -32600, "message": "é", "data": True}},
]
GROWING = [
    *("c¦true && ¦ls", "c¦echo $(¦ls¦)", "c¦a№=1; ¦ls", "crm ¦a№ ", "cecho ¦{a,b}", "c¦f№() { ls; }; ¦f1"),
    *(
        "c¦cat <<E\na\nE\n",
        "c¦if a; then b=№; fi; ",
        "c¦echo a >> f; ¦sh f",
        "c¦cd a; ",
        "cfind . ¦-name a -o ¦-delete",
    ),
    *("qDELETE FROM t WHERE ¦a = № OR ¦b", "qSELECT ¦(¦1¦)", "q¦SELECT 1; ", "qDO $$ BEGIN ¦EXECUTE 'a'; ¦END $$"),
    *("c¦\v\n", "c¦a¦¦ <b"),
    *("ccp ¦a ¦¦-x ¦b", "cfind ¦a ¦¦-exec + ", "ctar c ¦-C a ", "cecho ¦a¦ | { ¦sort; ¦}", "ca=¦b¦; ¦: $a;"),
    *("cfor a in ¦1 ¦; do b=¦$()¦; done", "cfor ¦a¦ in ¦1 ¦; do :; done", "cf() { ¦: $a;¦ }; ¦f;"),
    *("qSELECT ¦é\xa0", "qDELETE FROM t WHERE '¦ ¦' IN (¦'b',¦1)", "s¦IBAAKCAQEA", "s¦ ¦¦pwd=a;"),
    *("p¦a/¦b¦/..", "s¦password=", "s¦a://b:", "s¦eyJ", "s¦-----BEGIN PRIVATE KEY-----\n", "s¦mysql -p"),
    *('j{¦"command№":"ls",¦"args":[¦"a",¦1]}', 'j{"a":[¦{"path":"/№"},¦1]}', 'j{"¦a¦":{¦"№":"b",¦"c":1}}'),
]


@cache
def cases() -> list[dict[str, Any]]:
    load = runpy.run_path(str(ROOT / "tests/cases/expand.py"))["load"]
    return [case for file in sorted(ROOT.glob("tests/cases/*.jsonl")) for case in load(file)]


def strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)


def texts(contract: str) -> list[str]:
    return [text for case in cases() if case["contract"] == contract for text in strings(case["args"])]


def seeds(target: str) -> list[str]:
    match target:
        case "shell" | "sql":
            return texts(target)
        case "secrets":
            return texts("secret")
        case "paths":
            return [*texts("fs"), "/srv/share/out/../a", "out/../share/a"]
        case "arguments":
            calls = [{"tool": case["tool"], "args": case["args"]} for case in cases()]
            return [
                json.dumps(call) for call in [*calls, {"tool": "a", "args": {"a": "b", "c": ["d"]}, "schema": SCHEMA}]
            ]
        case "replies":
            return [json.dumps(reply) for reply in REPLIES + [c["args"] for c in cases() if c["contract"] == "secret"]]
        case "globs":
            return ["files_*_é?\nfiles_read_éa"]
        case "rules":
            examples = re.findall(r"(?s)```toml\n(.*?)```", (ROOT / "docs/policy.md").read_text())
            return [TRIED_CALL + example for example in [*examples, CONDITIONS]]
        case "firewall":
            return [json.dumps(FIREWALL, indent=1) + " // a comment"]
        case "growth":
            return GROWING
        case "export":
            rows = re.findall(r"VALUES\((\d+),'\{(.*)','(\w+)'\)", (SAMPLE_LEDGER / "dump.sql").read_text())
            return ["\0\0\0\0", "\1\0\0\0", *(f'{{"seq":{seq},"hash":"{head}",{body}\n' for seq, body, head in rows)]
        case "checkpoints":
            return ["\0\0\0", (SAMPLE_LEDGER / "checkpoint.json").read_text()]
        case "frames":
            return ["\7\1" + ("\2\0\0\0\1\0\0\0" + "\0" * 8 + "{}") * 2]
        case "lines":
            return ["\3\0\ufeff{}\r\n\n [1] \nlast"]
        case "messages":
            return [json.dumps({"jsonrpc": "2.0", "id": 1} | message) for message in MESSAGES]
        case _:
            return ["\x0b\1"]
