"""The order of the folders, and what each kind of file may do."""

import ast
import collections
import re
from pathlib import Path

import pytest

import jaxshape as js

ROOT = Path(js.__file__).parent
SOURCES = sorted(path.relative_to(ROOT) for path in ROOT.rglob("*.py"))
# Each imports only from those after it.
FOLDERS = [
    "__init__",
    "nn",
    "shapes",
    "_ports",
    "_tiles",
    "_views",
    "_rolling",
    "_contraction",
    "_strided",
    "_windows",
    "_slices",
    "_roll",
    "_axes",
    "_coordinates",
    "_sharding",
    "_geometry",
    "_core",
    "_jax",
    "_types",
]
# The same, for the layers of a feature. A plan imports no feature's kernels.
LAYERS = ["api", "run", "on_mesh", "kernels", "plan", "types"]
# Outside the plans: the checks that they share, a view that is used as an array, and a last guard.
ALSO_RAISE = {
    "_core/call.py",
    "_core/fills.py",
    "_core/inputs.py",
    "_views/api/view.py",
    "_types/dtypes.py",
}
UNDOCUMENTED = re.compile(
    r"jax\._src|jax\.(extend|interpreters|experimental)|jax\.core\.(?!m(ax|in)_dim)"
    r"|jax\.\w+\.value\b|\.(effects|eqns|out_avals|aval|manual_axis_type)\b"
)


def text_of(path):
    return (ROOT / path).read_text()


def nodes_of(path):
    return ast.walk(ast.parse(text_of(path)))


def words_of(path):
    return path.with_suffix("").parts


def imports(path):
    """The dotted name of each thing that a file takes from the library, as words."""
    for node in nodes_of(path):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxshape"):
            yield from ((*node.module.split(".")[1:], alias.name) for alias in node.names)


def feature_and_layer(words):
    """Such as ("_roll", "plan"). The layer is None in a folder that has none."""
    depth = 2 if words[0] == "nn" else 1
    layer = words[depth] if len(words) > depth else None
    return words[:depth], layer if layer in LAYERS and words[0] != "_jax" else None


def test_imports_run_down_the_folders():
    for path in SOURCES:
        for name in imports(path):
            assert FOLDERS.index(name[0]) >= FOLDERS.index(words_of(path)[0]), (path, name)


def test_imports_run_down_the_layers_of_a_feature():
    for path in SOURCES:
        feature, layer = feature_and_layer(words_of(path))
        for other_feature, other in map(feature_and_layer, imports(path)):
            is_bound = other_feature == feature or layer in ("plan", "types")
            if layer and other and is_bound:
                assert LAYERS.index(other) >= LAYERS.index(layer), (path, other_feature, other)


def test_only_a_plan_raises():
    for path in SOURCES:
        if feature_and_layer(words_of(path))[1] != "plan" and str(path) not in ALSO_RAISE:
            raises = [node for node in nodes_of(path) if isinstance(node, ast.Raise) and node.exc]
            assert raises == [], path


def test_a_kernel_names_no_sharding():
    for path in SOURCES:
        if feature_and_layer(words_of(path))[1] in ("kernels", "plan", "types"):
            assert not re.search(r"\.sharding\b|NamedSharding", text_of(path)), path


def test_nn_computes_by_public_functions_alone():
    names = [name for path in SOURCES if words_of(path)[0] == "nn" for name in imports(path)]
    others = [name for name in names if name[0] != "nn"]
    assert others
    assert {feature_and_layer(name)[1] for name in others} <= {"plan", "types", None}


def test_undocumented_jax_is_in_one_folder_and_the_manual_lists_each_file():
    manual = (ROOT.parent / "docs/contributing.md").read_text()
    listed = manual.partition("## Undocumented JAX")[2].partition("\n## ")[0]
    users = [path for path in SOURCES if UNDOCUMENTED.search(text_of(path))]
    assert {words_of(path)[0] for path in users} == {"_jax"}
    assert [path for path in users if f"`{path.name}`" not in listed] == []


@pytest.mark.parametrize(
    ("pattern", "only_in"),
    [
        (r"jax\._src", "_jax/checkify_rules.py"),
        (r"jax\.__version", "_jax/releases.py"),
        (r"\.primitive_batchers|(?<!lojax)\.jaxpr\b|ClosedJaxpr\(", "_jax/functions/jaxprs.py"),
        (r'"(reflect|symmetric|edge)"(?!`)', "_geometry/pad_modes.py"),
    ],
    ids=["a private import", "the version", "what JAX marks as legacy", "the pad modes"],
)
def test_it_is_in_one_file(pattern, only_in):
    def code(path):
        return re.sub(r"(?m)^ *>>>.*", "", text_of(path))

    assert [str(path) for path in SOURCES if re.search(pattern, code(path))] == [only_in]


def test_no_two_types_have_one_name():
    names = collections.Counter()
    for path in SOURCES:
        for node in ast.parse(text_of(path)).body:
            if isinstance(node, ast.ClassDef):
                names[node.name.lstrip("_")] += 1
            elif isinstance(node, ast.AnnAssign) and ast.unparse(node.annotation) == "TypeAlias":
                names[node.target.id.lstrip("_")] += 1
    assert [name for name, count in names.items() if count > 1] == []


def test_no_conditional_expression_holds_another():
    for path in SOURCES:
        for node in nodes_of(path):
            if isinstance(node, ast.IfExp):
                inside = [other for other in ast.walk(node) if isinstance(other, ast.IfExp)]
                assert inside == [node], f"{path}:{node.lineno}"
