"""Real servers for the acceptance tests, installed once into the user's cache."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from filelock import FileLock
from processes import listening, wait_until

CACHE = Path.home() / ".cache" / "cropcube-tests"


def installed(name, *commands):
    """The folder that `commands` have filled, in this run or an earlier one.

    `{folder}` in a command's words stands for it. Other commands install it anew.
    """
    folder = CACHE / name
    receipt = CACHE / f"{name}.installed"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / f"{name}.lock"):
        if not (folder.exists() and receipt.exists() and receipt.read_text() == repr(commands)):
            receipt.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            for command in commands:
                _run([str(word).replace("{folder}", str(folder)) for word in command])
            receipt.write_text(repr(commands))
    return folder


def from_conda_forge(name, *packages):
    """The folder of these packages' programs."""
    create = "micromamba", "create", "-y", "-q", "-p", "{folder}"
    return installed(name, (*create, "--override-channels", "-c", "conda-forge", *packages)) / "bin"


def from_npm(name, *packages):
    """The folder of these packages' programs."""
    install = "npm", "install", "--prefix", "{folder}", "--no-audit", "--no-fund"
    return installed(name, (*install, "--ignore-scripts", *packages)) / "node_modules" / ".bin"


@contextmanager
def serving(command, log, ready, **options):
    """Run a server until the block ends. `ready` is its loopback port, or a function that tells."""
    is_ready = ready if callable(ready) else lambda: listening(ready)
    with log.open("ab") as output:
        process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            **options,
        )
    try:
        wait_until(lambda: process.poll() is not None or is_ready(), pause=0.2)
        assert process.poll() is None, log.read_text(errors="replace")[-3000:]
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _run(command):
    if not shutil.which(command[0]):
        pytest.fail(f"The acceptance tests need `{command[0]}` on the PATH.")
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
