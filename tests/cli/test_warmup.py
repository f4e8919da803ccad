import json
import os
import re
import subprocess
import sys
from importlib.util import cache_from_source
from pathlib import Path

from support.command import COMMAND

ROOT = Path(__file__).parents[2]
COLD_PATIENCE = 1800  # seconds; every kernel may have to be compiled

# In a process of its own, where no other test has called a kernel.
CENSUS = """
import gc, json
from numba.core.registry import CPUDispatcher
from stream_engine.cli import warmup

for task in warmup.KERNELS.values():
    task()
warmup.import_everything()
print(json.dumps([
    (f"{each.py_func.__module__}.{each.__name__}", len(each.signatures))
    for each in gc.get_objects()
    if type(each) is CPUDispatcher and type(each._cache).__module__ == "stream_engine.numerics.cache"
]))
"""


def test_no_kernel_is_missed():
    done = subprocess.run([sys.executable, "-c", CENSUS], capture_output=True, timeout=COLD_PATIENCE)
    assert done.returncode == 0, done.stderr.decode()
    kernels = json.loads(done.stdout)
    sources = [
        path.read_text() for top in ("stream_engine", "adapters") for path in (ROOT / top).rglob("*.py")
    ]
    assert len(kernels) == len(re.findall(r"^@entry$| = entry\(", "\n".join(sources), re.MULTILINE))
    assert [name for name, compiled in kernels if not compiled] == []


def test_it_writes_bytecode_even_where_python_is_told_not_to():
    names = ("stream_engine/cli/demo.py", "adapters/mqtt/address.py")
    compiled = [Path(cache_from_source(ROOT / name)) for name in names]
    for path in compiled:
        path.unlink(missing_ok=True)
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run([COMMAND, "warmup"], env=variables, capture_output=True, timeout=COLD_PATIENCE)
    assert (done.returncode, done.stdout) == (0, b"")
    assert all(path.exists() for path in compiled)
