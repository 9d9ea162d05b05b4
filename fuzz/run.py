#!/usr/bin/env python3
"""Builds the fuzz targets and runs them one after another. README.md beside this file describes them."""

import argparse
import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from seeds import ROOT, seeds

BUILT = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
BINARY = BUILT / "release/hearthgate-fuzz"


@dataclass(frozen=True)
class Target:
    words: str  # the source files whose string literals make its dictionary, as a glob under daemon/crates
    longest: int  # bytes in an input
    quick: int  # new inputs to try with --quick


TARGETS = {
    "shell": Target("policy/src/shell/**/*.rs", 512, 20_000),
    "sql": Target("policy/src/sql/*.rs", 512, 20_000),
    "arguments": Target("policy/src/arguments/*.rs", 1024, 20_000),
    "secrets": Target("policy/src/secret/*.rs", 512, 20_000),
    "replies": Target("policy/src/secret/*.rs", 1024, 20_000),
    "paths": Target("policy/src/fs/*.rs", 256, 20_000),
    "globs": Target("policy/src/glob.rs", 48, 20_000),
    "rules": Target("policy/src/rules/*.rs", 1024, 5_000),
    "firewall": Target("policy/src/firewall.rs", 512, 2_000),
    "growth": Target("policy/src/s*/**/*.rs", 128, 0),
    "chain": Target("", 64, 3_000),
    "export": Target("ledger/src/chain.rs", 1024, 5_000),
    "checkpoints": Target("", 1024, 5_000),
    "database": Target("", 16, 300),
    "frames": Target("", 256, 5_000),
    "lines": Target("", 128, 5_000),
    "messages": Target("wire/src/*.rs", 1024, 20_000),
}


def build() -> None:
    # `--workspace` gives the dependencies the features that they have in a release build, so the two share them.
    command = "cargo build --release --workspace --bin hearthgate-fuzz --features hearthgate-fuzz/engine"
    wrapper = {"RUSTC_WORKSPACE_WRAPPER": str(ROOT / "fuzz/instrument")}
    subprocess.run(command.split(), cwd=ROOT, env=os.environ | wrapper, check=True)


def dictionary(files: Iterable[Path]) -> Iterator[str]:
    code = "".join(re.sub(r"(?m)^\s*//.*|'\\?\"'", "", file.read_text()) for file in sorted(files))
    words = {word for literal in re.findall(r'"((?:[^"\\]|\\.)*)"', code) for word in literal.split()}
    for word in sorted(words | {"¦", "№"}):
        if len(word.encode()) <= 32:
            yield '"' + "".join(f"\\x{byte:02x}" for byte in word.encode()) + '"\n'


def fuzz(name: str, folder: Path, flags: list[str]) -> bool:
    """Runs one target, prints its row of the table, and says whether it found nothing."""
    target, corpus, log = TARGETS[name], folder / "corpus", folder / "log"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds(name)):
        (corpus / f"seed-{number}").write_bytes(seed.encode())
    sources = (ROOT / "daemon/crates").glob(target.words) if target.words else []
    (folder / "words").write_text("".join(dictionary(sources)))
    command = [str(BINARY), str(corpus), f"-dict={folder}/words", f"-artifact_prefix={folder}/"]
    command += [f"-max_len={target.longest}", "-timeout=60", "-rss_limit_mb=1024", "-print_final_stats=1", *flags]

    def spent() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = spent()
    with log.open("wb") as output, tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"FUZZ_TARGET": name, "TMPDIR": scratch, "RUST_BACKTRACE": "0"}
        passed = subprocess.run(command, env=environment, stdout=output, stderr=output, check=False).returncode == 0
    text = log.read_text(errors="replace")
    runs, edges = (
        ["0", *re.findall(pattern, text)][-1] for pattern in (r"(?:\n#|executed_units: )(\d+)", r" cov: (\d+)")
    )
    print(f"{name:<12}{int(runs):>12,}{spent() - before:>8.0f}{int(edges):>8,}  {'' if passed else log}", flush=True)
    if not passed:
        print(*re.findall(r"(?m)^.*panicked at.*\n.*|^SUMMARY.*|Test unit written.*", text), sep="\n", file=sys.stderr)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags, such as -fork=4, go to libFuzzer.")
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(TARGETS)}; default: all")
    parser.add_argument("--seconds", type=int, default=60, help="for each target (default: 60)")
    parser.add_argument("--quick", action="store_true", help="a fixed number of inputs from a fixed seed, as in CI")
    parser.add_argument("--no-build", action="store_true", help="use the binary as it is")
    options, flags = parser.parse_known_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"no target is called {json.dumps(min(unknown))}")
    if not options.no_build:
        build()
    print(f"{'target':<12}{'inputs':>12}{'CPU s':>8}{'edges':>8}  finding")
    passed = True
    for name in options.targets or TARGETS:
        folder = BUILT / ("fuzz-quick" if options.quick else "fuzz") / name
        length = [f"-max_total_time={options.seconds}"]
        if options.quick:
            shutil.rmtree(folder, ignore_errors=True)
            length = ["-seed=1", f"-runs={len(seeds(name)) + TARGETS[name].quick}"]
        passed &= fuzz(name, folder, length + flags)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
