import os
import runpy
from pathlib import Path

import pytest
from hypothesis import settings

GUARD = Path(__file__).parent / "support" / "guard"
runpy.run_path(str(GUARD / "sitecustomize.py"))
os.environ["PYTHONPATH"] = str(GUARD)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if "CUBE_REAL_DATA" not in os.environ:
        pytest.skip("CUBE_REAL_DATA does not name the folder of real data")
    return Path(os.environ["CUBE_REAL_DATA"]).resolve()


@pytest.fixture
def run(capsys):
    """Runs `cube ...` in this process. Returns the exit code, output and error text."""
    from cropcube.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run
