"""ReBE: does the choice of in-context examples amplify a classifier's bias?

The names in `__all__` are the public interface, and __init__.pyi lists them. Every submodule is private.
"""

import ast
from importlib import import_module, resources
from typing import Any

_STUB = ast.parse(resources.files(__name__).joinpath("__init__.pyi").read_bytes())
_MODULES = {name.name: line.module for line in _STUB.body if isinstance(line, ast.ImportFrom) for name in line.names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    """Import a name on first use: torch and Ray take seconds, and most commands need neither."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
