"""Every check and benchmark of the GPU, in one command: `python benchmarks/gpu.py`.

The networks' checks and the benchmark need no library but torch and NumPy. The whole commands
are checked too, where cropcube and its test tools are installed.
With no GPU, --rehearse runs the same on the CPU, which checks only the checks.
"""

import argparse
import subprocess
import sys
import time

import numpy as np
import torch
import train  # First, since it makes cropcube importable.
from bare import ROOT
from targets import Targets

from cropcube import models
from cropcube.evaluation.prediction.engine import Engine
from cropcube.training.dense import losses
from cropcube.training.dense.step import Step

SIDE = 64
STEPS = 12
TIMES = (0, 1, 2, 3)


def check_network(model: str, targets: Targets) -> None:
    """It learns on the device, and then gives there the probabilities that the CPU gives."""
    torch.manual_seed(0)
    run = train.fresh_run(model).to(train.DEVICE)
    batch = train.counts(2, run.network.window or SIDE)
    batch["labels"].fill_(1)
    loss = Step(run, train.inputs, losses.LossWeights(), torch.ones(4, device=train.DEVICE))
    step = train.stepper(run.network, lambda: loss(batch), fused=True)
    history = [float(step()) for _ in range(STEPS)]
    targets.at_most(f"{model}, last loss over first", history[-1] / history[0], 0.99)

    run.network.eval()
    counts = [batch[sensor].cpu().numpy() for sensor in ("optical", "sar")]
    on_device = Engine(run, TIMES, str(train.DEVICE)).on_device(counts).probabilities
    on_cpu = Engine(run, TIMES, "cpu")(counts).probabilities
    targets.at_most(f"{model}, mean difference", np.abs(on_device - on_cpu).mean(), 0.01)


def check_commands(targets: Targets, rehearse: bool) -> None:
    imports = [sys.executable, "-c", "import pytest, cropcube.cube"]
    if subprocess.run(imports, capture_output=True).returncode:
        print("  not run: the whole commands, which need `pip install '.[dev]'`")
        return
    chosen = ["-m", "acceptance"] if rehearse else []
    tests = [sys.executable, "-m", "pytest", "-q", "tests/test_gpu.py", *chosen]
    targets.at_most("pytest's exit status", subprocess.run(tests, cwd=ROOT).returncode, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    rehearse = parser.parse_args().rehearse
    if train.DEVICE.type == "cpu" and not rehearse:
        sys.exit("PyTorch finds no GPU. Give --rehearse to try the checks on the CPU.")
    started = time.perf_counter()
    targets = Targets()
    for model in models.NAMES:
        if model != "forest":
            check_network(model, targets)
    train.compare(targets)
    check_commands(targets, rehearse)
    targets.at_most("minutes in all", (time.perf_counter() - started) / 60, 10)
    targets.exit()


if __name__ == "__main__":
    main()
