import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hosts import ISOLATED
from object_servers import seaweedfs_program

SCRIPT = Path(__file__).parent / "support" / "three_hosts.py"


@pytest.mark.acceptance
def test_three_hosts_give_the_values_of_a_local_run(trained_run, tmp_path):
    """One is cut off during the build, and another during the prediction."""
    seaweedfs_program()  # It cannot be installed without a network.
    run = shutil.copytree(trained_run, tmp_path / "run")
    (tmp_path / "temporary").mkdir()
    environment = os.environ | {
        "TMPDIR": str(tmp_path / "temporary"),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    command = [*ISOLATED, sys.executable, SCRIPT, tmp_path, run]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
