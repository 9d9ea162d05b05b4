#!/usr/bin/env python3
"""Times Hearthgate beside its peers, in one run, and writes every table in docs/performance.md.

bench/measure.py                      builds the release binaries, installs the peers, measures everything
bench/measure.py host ledger          measures and writes only those tables
bench/measure.py gateway --only HTTP  prints only the rows whose name holds that word, and writes nothing
"""

import argparse
import re
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import crowd
import gateway
import host
import ziti
from rig import BIN, CACHE, ROOT, Rig

PAGE = ROOT / "docs/performance.md"
BESIDE = ["Work", "Hearthgate", "Beside", "Times faster"]
ALONE = ["Work", "Figure"]


def tidy(text: str) -> str:
    """Rust's figures as the other tables have them."""
    return re.sub(r"\d{5,}", lambda it: f"{int(it[0]):,}", re.sub(r"(?<=\d)([nµm]?s)\b", r" \1", text))


def cargo_bench(crate: str, rig: Rig) -> None:
    lines = subprocess.check_output(["cargo", "bench", "-q", "-p", crate], cwd=ROOT, text=True).splitlines()
    for line in lines:
        if line.startswith("| "):
            rig.row(*tidy(line).strip("| ").split(" | "))


TABLES: dict[str, tuple[list[str], Callable[[Rig], None]]] = {
    "gateway": (BESIDE, gateway.calls),
    "profile": (["Work", "Round trip", "Upstream", "core", "http", "ledger"], gateway.profile),
    "start": (BESIDE, gateway.starts),
    "load": (BESIDE, crowd.crowds),
    "rest": (ALONE, crowd.at_rest),
    "host": (BESIDE, host.tools),
    "policy": (ALONE, partial(cargo_bench, "hearthgate-policy")),
    "ledger": (ALONE, partial(cargo_bench, "hearthgate-ledger")),
    "ziti": (ALONE, ziti.calls),
}


def publish(name: str, heading: list[str], rows: list[list[str]]) -> None:
    padded = [row + [""] * (len(heading) - len(row)) for row in [heading, ["---"] * len(heading), *rows]]
    table = "".join(f"| {' | '.join(row)} |\n" for row in padded)
    place = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    PAGE.write_text(place.sub(lambda it: f"{it[1]}{table}{it[2]}", PAGE.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--only", default="", metavar="WORD")
    options = parser.parse_args()
    if unknown := set(options.tables) - set(TABLES):
        parser.error(f"there is no table {unknown.pop()!r}; use {', '.join(TABLES)}")
    if BIN == ROOT / "target/release":
        subprocess.run(["cargo", "build", "--release"], cwd=ROOT, check=True)
    CACHE.mkdir(parents=True, exist_ok=True)
    for name in options.tables or TABLES:
        heading, measure = TABLES[name]
        # Not in /tmp, which may be in memory, where a sync costs nothing.
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            rig = Rig(Path(folder), options.only)
            measure(rig)
        if not options.only:
            publish(name, heading, rig.rows)


if __name__ == "__main__":
    main()
