"""Say plainly which name moved, when PyMC, PyTensor or numba is upgraded.

The package is read, not imported, since one missing name would stop the import.
"""

import ast
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

LIBRARIES = ("pymc", "pytensor", "numba", "llvmlite")


def missing_names(source):
    """The imports from those libraries, and the attributes of imported modules, that fail."""
    nodes, modules, missing = list(ast.walk(ast.parse(source))), {}, []

    def look_up(module, name):
        try:
            owner = import_module(module)
            return (
                getattr(owner, name) if hasattr(owner, name) else import_module(f"{module}.{name}")
            )
        except ImportError:
            missing.append(f"{module}.{name}")

    for node in nodes:
        if isinstance(node, ast.ImportFrom) and (node.module or "").split(".")[0] in LIBRARIES:
            for alias in node.names:
                if isinstance(found := look_up(node.module, alias.name), type(ast)):
                    modules[alias.asname or alias.name] = found.__name__
        elif isinstance(node, ast.Import):
            own = [alias for alias in node.names if alias.name.split(".")[0] in LIBRARIES]
            modules |= {alias.asname or alias.name: alias.name for alias in own}
    for node in nodes:
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in modules:
            look_up(modules[node.value.id], node.attr)
    return missing


def test_every_name_that_we_use_exists():
    root = Path(find_spec("pymc_pathspace").origin).parent
    files = {str(path.relative_to(root)): path.read_text() for path in root.rglob("*.py")}
    moved = {name: missing for name, text in files.items() if (missing := missing_names(text))}
    assert files and not moved, f"These names have moved in the installed versions: {moved}"


def test_a_moved_name_is_noticed():
    source = "from pymc.logprob import _gone\nimport pytensor.scalar as ps\nps.Gone, ps.Exp"
    assert missing_names(source) == ["pymc.logprob._gone", "pytensor.scalar.Gone"]
