"""The manual against the product. HEARTHGATE_WRITE_DOCS=1 rewrites docs/tools.md from the schemas."""

import json
import os
import re
import subprocess
import tomllib

import pytest
from harness import BIN_DIR, ROOT

PAGES = [ROOT / "README.md", ROOT / "SECURITY.md", *sorted((ROOT / "docs").glob("*.md"))]
INTRODUCTION = """# Tools

Generated from the tools' schemas. `hearthgate call` lists the tools that you have, and `hearthgate call --json` prints
their schemas, those of the results too. An argument in bold is required.
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def describe(tool):
    schema = tool["inputSchema"]
    lines = [f"### {tool['name']}", "", tool["description"], ""]
    for name, argument in schema.get("properties", {}).items():
        kind = ", ".join(f"`{value}`" for value in argument.get("enum", [])) or argument.get("type", "any")
        default = f"; default `{json.dumps(argument['default'])}`" if "default" in argument else ""
        label = f"**`{name}`**" if name in schema.get("required", []) else f"`{name}`"
        lines.append(f"- {label} ({kind}{default}) {argument.get('description', '')}".rstrip())
    return "\n".join(lines).rstrip() + "\n"


def test_the_tool_page_matches_the_schemas_and_the_default_list_is_small(gate):
    host = gate.json("call")
    gate.configure("[ziti]")
    every = gate.json("call")
    assert len(every) < 40 and len(json.dumps(every, separators=(",", ":"))) < 40_000
    sections = {
        "## Host tools\n\nAll are read-only. See [Host diagnostics](host.md).\n": host,
        "## OpenZiti tools\n\nThe compact set. See [OpenZiti](openziti.md), also for the full one.\n": every[
            len(host) :
        ],
    }
    text = "\n".join([INTRODUCTION, *(part for title, it in sections.items() for part in (title, *map(describe, it)))])
    if os.environ.get("HEARTHGATE_WRITE_DOCS"):
        (ROOT / "docs/tools.md").write_text(text)
    assert (ROOT / "docs/tools.md").read_text() == text


def config_examples():
    example = (ROOT / "config/hearthgate.toml").read_text()
    yield pytest.param(example, id="hearthgate.toml")
    yield pytest.param(re.sub(r"^# (?=\[|\w+ = )", "", example, flags=re.MULTILINE), id="hearthgate.toml, uncommented")
    for page in PAGES:
        for number, block in enumerate(blocks(page, "toml")):
            # Codex's own config is TOML too.
            if "mcp_servers" not in tomllib.loads(block):
                yield pytest.param(block, id=f"{page.name}-{number}")


@pytest.mark.parametrize("example", list(config_examples()))
def test_config_examples_load_as_they_are_written(gate, example):
    gate.config.write_text(example)
    done = gate.run("check", "--tool", "uptime")
    assert done.returncode in (0, 1) and done.stdout, done.stderr


def test_the_readmes_commands_work_as_they_are_written(gate):
    """Those that need a build, or root's package manager, are run by .ci/run and by test_service.py."""
    env = {"HOME": str(gate.folder), "PATH": f"{BIN_DIR}:{os.environ['PATH']}"}
    lines = [line for block in blocks(ROOT / "README.md", "sh") for line in block.splitlines()]
    assert [line.split("  #")[0].strip() for line in lines[:2]] == [
        "cargo run --release -- call overview",
        "cargo test --workspace",
    ]
    commands = [line.replace("cargo run --release --", "hearthgate") for line in lines]
    commands = [line for line in commands if line.startswith(("hearthgate", "mkdir"))]
    assert len(commands) > 4
    for command in commands:
        done = subprocess.run(
            ["bash", "-c", command], env=env, cwd=gate.folder, capture_output=True, text=True, input=""
        )
        assert done.returncode == (1 if "# block" in command else 0), (command, done.stderr)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_tests_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings], (target, anchor)
    tests = "".join(path.read_text() for path in (ROOT / "tests/system").glob("*.py"))
    assert all(f"def {name}(" in tests for name in re.findall(r"`(test_\w+)`", page.read_text()))
