import subprocess
import sys

# As some libraries do, this one turns an interruption while it loads into another error.
SCRIPT = """
import signal
from cropcube.cli import main

def import_module(name):
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        raise ImportError("partly initialised module")

main.import_module = import_module
main.script()
"""


def test_ctrl_c_while_libraries_load_gives_no_traceback():
    command = [sys.executable, "-c", SCRIPT, "info", "cube.zarr"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 130
    assert done.stderr == "Interrupted. Run the same command again to resume.\n"
