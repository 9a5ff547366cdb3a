"""Defers the half second that importing cvxportfolio spends on matplotlib.

It changes `sys.meta_path` and briefly `sys.modules`, so only the command line's process uses it.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

_STUBBED_MODULES = ("matplotlib", "matplotlib.pyplot")


class _LazyPyplot(ModuleType):
    """What cvxportfolio keeps as `plt`. The first attribute access imports the real module."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(import_module("matplotlib.pyplot"), name)


class _StubbingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        import_module("cvxpy")  # first, so that only cvxportfolio sees the stubs
        if any(name in sys.modules for name in _STUBBED_MODULES):
            super().exec_module(module)
            return
        package, pyplot = ModuleType(_STUBBED_MODULES[0]), _LazyPyplot(_STUBBED_MODULES[1])
        vars(package).update(pyplot=pyplot, __path__=[])
        sys.modules.update(zip(_STUBBED_MODULES, (package, pyplot), strict=True))
        try:
            super().exec_module(module)
        finally:
            for name in _STUBBED_MODULES:
                del sys.modules[name]


class _CvxportfolioFinder:
    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(fullname, path, target) if fullname == "cvxportfolio" else None
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _StubbingLoader(spec.loader.name, spec.loader.path)
        return spec


def defer_matplotlib_import() -> None:
    """Make a later `import cvxportfolio` leave matplotlib unimported until a plot needs it."""
    sys.meta_path.insert(0, _CvxportfolioFinder())
