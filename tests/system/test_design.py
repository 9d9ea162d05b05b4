"""The shape of the source: no module imports one that imports it."""

import graphlib
import re
from collections import defaultdict

import pytest
from harness import ROOT

CRATES = sorted(manifest.parent for manifest in [*ROOT.glob("*/Cargo.toml"), *ROOT.glob("daemon/crates/*/Cargo.toml")])


def paths(tree):
    """Each path of a `use` tree."""
    tree = re.sub(r"\s+as\s+\w+|\s", "", tree)
    while group := re.search(r"((?:\w+::)*)\{([^{}]*)\}", tree):
        tree = tree.replace(group[0], ",".join(group[1] + it for it in group[2].split(",") if it), 1)
    return tree.split(",")


def imports(source):
    """Which of its siblings each module uses, itself or through its children. A parent may know them all."""
    files = {file: file.relative_to(source).with_suffix("").parts for file in source.rglob("*.rs")}
    modules = {tuple(it for it in parts if it not in ("mod", "lib", "main")): file for file, parts in files.items()}
    graph = defaultdict(set)
    for module, file in modules.items():
        code = re.sub(r"//.*", "", file.read_text().split("#[cfg(test)]\nmod")[0])
        used = [path for tree in re.findall(r"\buse ((?:crate|super)::[^;]*);", code) for path in paths(tree)]
        for path in used + re.findall(r"\b(?:crate|super)(?:::\w+)+", code):
            target = module
            for step in path.split("::"):
                target = {"crate": (), "super": target[:-1]}.get(step, (*target, step))
            fork = next((at for at, (a, b) in enumerate(zip(module, target, strict=False), 1) if a != b), None)
            if fork and target[:fork] in modules:
                graph["::".join(module[:fork])].add("::".join(target[:fork]))
    return graph


@pytest.mark.parametrize("crate", [it for it in CRATES if (it / "src").is_dir()], ids=lambda it: it.name)
def test_no_import_cycles(crate):
    graphlib.TopologicalSorter(imports(crate / "src")).prepare()


def test_a_cycle_would_be_found(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/mod.rs").write_text("mod inner;")
    (tmp_path / "a/inner.rs").write_text("use crate::{b::{self, B as C}, Root};")
    (tmp_path / "b.rs").write_text("fn f() { super::a::g() }")
    assert imports(tmp_path) == {"a": {"b"}, "b": {"a"}}
