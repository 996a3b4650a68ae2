import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SWEEP = Path(__file__).parent / "support" / "disk_sweep.py"
PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount"]
QUICK = ["4", "update", "labels", "train", "predict", "area", "change"]


@pytest.mark.parametrize("sweep", [QUICK, pytest.param(["24"], marks=pytest.mark.acceptance)])
@pytest.mark.slow
def test_a_full_disk_gives_a_whole_output_or_a_clear_error(tmp_path, sweep):
    if not shutil.which("unshare") or subprocess.run([*PRIVATE_MOUNTS, "true"]).returncode:
        pytest.skip("this system does not let a test mount a small disk of its own")
    command = [*PRIVATE_MOUNTS, sys.executable, SWEEP, tmp_path, *sweep]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
