"""Call vl-convert in a child process.

Its JavaScript engine reserves many gigabytes of address space, and aborts its process if it cannot,
as under `ulimit -v`.
"""

import pickle
import subprocess
import sys
from functools import cache
from importlib.metadata import version
from typing import Any

from testbed.errors import EngineError
from testbed.files import cache_folder, read_cache_file, write_cache_file

RENDERER_FAILURE = "The figure renderer crashed. Remove any `ulimit -v`, and run `testbed report`."


@cache
def load_vega_bundle() -> str | None:
    """Return Vega as one script, or None if the renderer crashed. Bundling is slow, so cache it."""
    path = cache_folder() / f"vega-{version('vl-convert-python')}.js"
    if (content := read_cache_file(path)) is None:
        try:
            content = _call_in_child("javascript_bundle", [{}])[0]
        except EngineError:
            return None
        write_cache_file(path, content)
    return content.decode()


def render_charts(specs: list[dict[str, Any]], format: str) -> list[bytes]:
    """Draw each Vega-Lite spec as `svg` or `pdf`."""
    calls = [{"vl_spec": spec, "allowed_base_urls": []} for spec in specs]
    return _call_in_child(f"vegalite_to_{format}", calls)


def _call_in_child(function_name: str, calls: list[dict[str, Any]]) -> list[bytes]:
    command = [sys.executable, "-P", "-m", __name__, function_name]
    child = subprocess.run(command, input=pickle.dumps(calls), capture_output=True)
    if child.returncode:
        log = child.stderr.decode(errors="replace").partition("====")[0].strip()[-500:]
        raise EngineError(f"{RENDERER_FAILURE} It exited with {child.returncode}: {log}")
    results: list[bytes] = pickle.loads(child.stdout)
    return results


def _serve_calls(function_name: str) -> None:
    import vl_convert

    function = getattr(vl_convert, function_name)
    results = [function(**arguments) for arguments in pickle.load(sys.stdin.buffer)]
    pickle.dump([r.encode() if isinstance(r, str) else r for r in results], sys.stdout.buffer)


if __name__ == "__main__":
    _serve_calls(sys.argv[1])
