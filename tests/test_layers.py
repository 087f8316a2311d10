"""The import graph, and the one place for private names."""

import ast
import re
import sys

from support import ROOT, run

INSIDE = """imports config core kernels tasks optimizers aggregation privacy algorithm models data
export runtimes assembly run_folder evaluation training coordinator analysis"""
ORDER = ["tflite_client", *(f"tff_fedavg.{n}" for n in INSIDE.split()), "tff_fedavg", "experiments"]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("tflite_client", "tff_fedavg", "experiments")
    for path in (ROOT / package).rglob("*.py")
    if "_bundled" not in path.parts and "build" not in path.relative_to(ROOT).parts
}
TREES = {name: ast.parse(path.read_text()) for name, path in FILES.items()}


def imports(module):
    """Wherever they stand, inside functions too."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            for alias in node.names:
                whole = f"{node.module}.{alias.name}"
                yield node.module if node.module in FILES and whole not in FILES else whole


def layer(module):
    parts = module.split(".")
    return ORDER.index(".".join(parts[: 2 if parts[0] == "tff_fedavg" else 1]))


def test_a_layer_imports_only_from_those_before_it():
    edges = [(a, b) for a in TREES for b in imports(a) if b in FILES]
    assert len(edges) > 500
    assert [(a, b) for a, b in edges if layer(b) > layer(a)] == []


def test_the_device_package_loads_no_tensorflow():
    modules = [name for name in TREES if name.startswith("tflite_client")]
    heavy = "('tensorflow', 'keras', 'tf_keras', 'tff_fedavg')"
    program = f"import sys, {', '.join(modules)}; print([m for m in {heavy} if m in sys.modules])"
    assert run(sys.executable, "-c", program).stdout == "[]\n"
    assert [m for m in modules for name in imports(m) if re.match("tensorflow|keras", name)] == []


def private_names(module):
    for name in imports(module):
        if re.match(r"(tensorflow\.(python|core|lite\.(python|tools))|(tf_)?keras\.src)\b", name):
            yield name
    for node in ast.walk(TREES[module]):
        is_private = isinstance(node, ast.Attribute) and re.fullmatch("_[a-z].*", node.attr)
        if is_private and ast.unparse(node.value) != "self":
            yield ast.unparse(node)


def test_private_names_of_tensorflow_and_keras_stay_in_one_folder():
    found = {
        (module, name)
        for module in TREES
        if not module.startswith("tff_fedavg.core.internals")
        for name in private_names(module)
        if not re.search(r"\._(replace|fields|asdict)$|^os\._exit$|^atexit\.", name)
    }
    assert found == set()
    assert any(private_names("tff_fedavg.core.internals.tensorflow"))
