"""What a plugin's source imports, and how it finds the modules in its own directory."""

import ast
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import invalidate_caches
from pathlib import Path

from testbed.errors import InputError

_IMPORT_FUNCTIONS = ("import_module", "__import__")
_CODE_LOADERS = (
    *("spec_from_file_location", "SourceFileLoader", "module_from_spec"),
    *("run_path", "run_module", "resolve_name", "exec"),
)

_plugin_directories: set[str] = set()
"""The entries that `add_plugin_directory` appended to `sys.path`."""


def find_imports(source: bytes) -> Iterator[str]:
    """Yield the top-level modules that `source` imports by statement or by a literal name."""
    for node in _walk_source(source):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
        elif name := _get_literal_import(node):
            yield name


def has_dynamic_import(source: bytes) -> bool:
    """Return whether `source` loads code that `find_imports` cannot name."""
    nodes = list(_walk_source(source))
    resolved = {
        node.func for node in nodes if isinstance(node, ast.Call) and _get_literal_import(node)
    }
    names = {_get_name(node) for node in nodes if node not in resolved}
    return not names.isdisjoint((*_IMPORT_FUNCTIONS, *_CODE_LOADERS))


def add_plugin_directory(plugin: Path) -> None:
    """Make the modules beside `plugin` importable, after the installed packages.

    They replace modules of the same name that came from another plugin's directory.
    """
    directory = str(plugin.resolve().parent)
    others = _plugin_directories - {directory}
    for name in _find_sibling_imports(plugin):
        origin = Path(getattr(sys.modules.get(name), "__file__", None) or "")
        if str(origin.parent.parent if origin.stem == "__init__" else origin.parent) in others:
            for loaded in [key for key in sys.modules if key.partition(".")[0] == name]:
                del sys.modules[loaded]
    if directory in _plugin_directories or directory not in sys.path:
        _plugin_directories.add(directory)
        installed = [entry for entry in sys.path if entry not in _plugin_directories]
        sys.path[:] = [*installed, directory, *(entry for entry in sys.path if entry in others)]
    invalidate_caches()


def validate_sibling_imports(plugin: Path, earlier_plugins: list[Path]) -> None:
    """Reject two plugins of one scenario that import different modules under one name."""
    for other in earlier_plugins:
        shared_names = _find_sibling_imports(plugin) & _find_sibling_imports(other)
        if shared_names and not plugin.resolve().parent.samefile(other.resolve().parent):
            raise InputError(
                f"{plugin} and {other} each import their own module {min(shared_names)!r}. "
                "Rename one of the modules."
            )


def _find_sibling_imports(plugin: Path) -> set[str]:
    """Return the modules beside `plugin` that it imports, directly or through one another."""
    directory, files = plugin.resolve().parent, [plugin]
    names: set[str] = set()
    for file in files:  # which grows
        with suppress(OSError):  # loading the plugin reports it
            for name in set(find_imports(file.read_bytes())) - names:
                if (directory / name / "__init__.py").is_file():
                    files += (directory / name).rglob("*.py")
                elif (module := directory / f"{name}.py").is_file():
                    files.append(module)
                else:
                    continue
                names.add(name)
    return names


def _walk_source(source: bytes) -> Iterator[ast.AST]:
    with suppress(SyntaxError, ValueError):  # a file that nothing could have imported
        yield from ast.walk(ast.parse(source))


def _get_name(node: ast.AST) -> str | None:
    """Return the name that `node` refers to, or that it imports under an alias."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name, asname=str()):
            return name
    return None


def _get_literal_import(node: ast.AST) -> str | None:
    match node:
        case ast.Call(callee, [ast.Constant(str(name)), *_]) if (
            _get_name(callee) in _IMPORT_FUNCTIONS
        ):
            return name.partition(".")[0] or None
    return None
