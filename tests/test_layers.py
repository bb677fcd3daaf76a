"""Each part of the package imports only from the parts before it, with no circle."""

import ast
import io
import re
import tokenize
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import skcig

ROOT = Path(skcig.__file__).parent
ORDER = """
    _types _warnings _storage _parameters _jit _inputs _chunks _reference
    _density _engines _model _reading _libraries _explanation _attribution _masking
    _migrations _meta _base _path_state _path_explainer _word_explainer _cig _ig
    _dfax _explain extend metrics plot _report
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


OPTIONAL = re.compile(
    "torch|keras|jax|transformers(?!_)|xgboost|lightgbm|catboost|statsmodels|"
    "category_encoders|feature_engine|skrub|imblearn|onnx|sksurv|patsy|^interpret$",
    re.IGNORECASE,
)


def words_of_code(path):
    """Its names, and its strings that are no sentence."""
    for token in tokenize.generate_tokens(
        io.StringIO(path.read_text("utf-8")).readline
    ):
        if token.type == tokenize.NAME or (
            token.type == tokenize.STRING and " " not in token.string
        ):
            yield token.string


def test_only_the_table_and_the_inputs_name_a_library_outside_its_home():
    named = {
        (path.relative_to(ROOT).as_posix(), word)
        for path in ROOT.rglob("*.py")
        if path.relative_to(ROOT).parts[0] not in ("_libraries", "_inputs")
        and path != ROOT / "_model" / "library.py"
        for word in words_of_code(path)
        if OPTIONAL.search(word)
    }
    # "torch" is also a value of the explainers' parameter `engine`.
    assert named == {("_attribution/choosing.py", '"torch"')}


def test_no_private_name_of_scikit_learn_is_imported():
    for path in ROOT.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and not node.level:
                names = [*node.module.split("."), *(a.name for a in node.names)]
                is_private = any(name.startswith("_") for name in names)
                assert not (names[0] == "sklearn" and is_private), (path, names)


def test_a_class_name_means_one_thing():
    names = Counter(
        node.name.lstrip("_")
        for path in ROOT.rglob("*.py")
        for node in ast.parse(path.read_text("utf-8")).body
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, n in names.items() if n > 1] == []
