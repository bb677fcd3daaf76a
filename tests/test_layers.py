"""Each part of the package imports only from the parts before it, with no circle."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import skcig

ROOT = Path(skcig.__file__).parent
ORDER = """
    _types _warnings _storage _migrations _parameters _jit _inputs _chunks _reference
    _density _engines _model _reading _libraries _readers _explanation _attribution _masking _base
    _path_explainer _cig _ig _dfax _explain extend metrics plot _report
""".split()  # noqa: SIM905


def imports():
    """For each module, the others that it imports, at its top or in a function."""
    paths = {
        ".".join(p.relative_to(ROOT.parent).with_suffix("").parts): p
        for p in ROOT.rglob("*.py")
    }
    for name, path in paths.items():
        found = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = resolve_name(
                    "." * node.level + (node.module or ""), name.rpartition(".")[0]
                )
                for alias in node.names:
                    options = (
                        f"{base}.{alias.name}",
                        f"{base}.{alias.name}.__init__",
                        base,
                        f"{base}.__init__",
                    )
                    found.add(next(option for option in options if option in paths))
        yield name, found


def test_there_is_no_circle():
    assert len(list(TopologicalSorter(dict(imports())).static_order())) > 100


def test_imports_run_one_way():
    rank = {part: i for i, part in enumerate([*ORDER, "__init__"])}
    upward = [
        (name, other)
        for name, others in imports()
        for other in others
        if rank[other.split(".")[1]] > rank[name.split(".")[1]]
    ]
    assert upward == []
