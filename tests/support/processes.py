"""Real servers and commands in processes of their own, on loopback."""

import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path


def program(name):
    return str(Path(sys.executable).with_name(name))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, seconds=300, pause=0.005):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(pause)


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(name, *arguments, port=None, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([program(name), *map(str, arguments)], **quiet | options)
    try:
        if port:
            wait_until(lambda: listening(port) or process.poll() is not None)
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def dask_cluster(folder):
    """`dask scheduler` and two `dask worker` processes, each in its own working folder."""
    from distributed import Client

    port = free_port()
    address, local = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    local += ["--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as held:
        held.enter_context(running("dask", "scheduler", "--port", port, *local))
        workers = []
        for number in range(2):
            (home := folder / f"worker{number}").mkdir()
            alone = ["--nthreads", 1, "--no-nanny", "--memory-limit", 0]
            workers.append(
                held.enter_context(running("dask", "worker", address, *alone, *local, cwd=home))
            )
        with Client(address, timeout=300, set_as_default=False) as client:
            client.wait_for_workers(2)
        yield address, workers
