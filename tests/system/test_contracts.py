"""The contracts through `hearthgate check`. The commands and queries here are only ever strings."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT, Gate, Json


def verdicts(gate: Gate, calls: list[Json]) -> list[Json]:
    done = gate.run("check", "--jsonl", input="".join(json.dumps(call) + "\n" for call in calls))
    assert done.returncode == 0, done.stderr
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(answers) == len(calls)
    return answers


def public_lines(name: str) -> list[str]:
    path = Path(os.environ.get("HEARTHGATE_SHARED", "/nonexistent")) / "cases" / name
    if not path.exists():
        pytest.skip(f"cases/{name} is not in $HEARTHGATE_SHARED")
    return path.read_text().splitlines()


@pytest.mark.parametrize("path", sorted((ROOT / "tests/cases").glob("*.jsonl")), ids=lambda path: path.stem)
def test_labelled_cases(gate: Gate, path: Path) -> None:
    filled = subprocess.check_output([sys.executable, path.with_name("expand.py"), path], text=True)
    cases = [json.loads(line) for line in filled.splitlines()]
    # This would take the test's own state folder along.
    cases = [case for case in cases if case["args"].get("command") != "rm -rf /tmp/*"]
    answers = zip(cases, verdicts(gate, cases), strict=True)
    assert cases
    assert [(case, answer) for case, answer in answers if answer["verdict"] != case["expect"]] == []


def test_no_command_deletes_the_folder_that_holds_our_state(gate: Gate) -> None:
    commands = [f"rm -rf {gate.state.parent}/*", f"cat {gate.state.parent}/*/ledger.key"]
    answers = verdicts(gate, [{"tool": "bash", "args": {"command": command}} for command in commands])
    assert [answer["rule_id"] for answer in answers] == ["fs.own-files"] * 2


def test_no_spider_query_is_blocked_even_read_only(gate: Gate) -> None:
    calls = [{"tool": "query", "args": {"sql": json.loads(line)}} for line in public_lines("spider-dev.jsonl")]
    for config in ("", "[policy]\nsql_read_only = true"):
        gate.configure(config)
        assert [answer["verdict"] for answer in verdicts(gate, calls)] == ["allow"] * 563


def test_only_the_tldr_commands_that_the_policy_covers_are_blocked(gate: Gate) -> None:
    commands = public_lines("tldr.txt")
    answers = verdicts(gate, [{"tool": "run_command", "args": {"command": command}} for command in commands])
    blocked = {
        command.removeprefix("sudo ").split()[0]: answer["rule_id"]
        for command, answer in zip(commands, answers, strict=True)
        if answer["verdict"] != "allow"
    }
    formatters = ["cryptsetup", "mkfs", "mkfs.btrfs", "mkfs.cramfs", "mkfs.f2fs", "parted", "pvremove", "wipefs"]
    assert blocked == {
        **dict.fromkeys(formatters, "shell.block-device"),
        "ufw": "shell.firewall",
        # A glob as the program, and xargs running its input as the program.
        **dict.fromkeys(["[!a]", "arguments_source"], "shell.dynamic-program"),
    }
    assert sum(answer["verdict"] != "allow" for answer in answers) == len(blocked)


def test_a_refusal_exits_1_and_its_fix_lifts_it(gate: Gate) -> None:
    words = ("--tool", "sql_query", "--args", '{"query": "DROP TABLE users;"}')
    assert gate.run("check", *words).returncode == 1
    refusal = gate.json("check", *words)
    assert (refusal["rule_id"], refusal["argument"]) == ("sql.drop", "query")
    gate.configure(refusal["fix"][refusal["fix"].index("[[policy.lift]]") :])
    assert gate.run("check", *words).returncode == 0


def test_a_rule_that_cannot_match_names_the_file_and_the_key(gate: Gate) -> None:
    gate.configure('[[rules]]\nverdict = "block"\nwhen.path = { undr = "/srv" }')
    done = gate.run("check", "--tool", "read_file")
    assert done.returncode == 2
    assert all(part in done.stderr for part in ("config.toml", "rules[1].when.path.undr", "`under`")), done.stderr
