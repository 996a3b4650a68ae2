"""An epoch on all cores against one on a single thread, while another program keeps a core busy."""

import csv
import subprocess
import sys

import torch
from common import labelled_cube, scratch
from targets import Targets

from cropcube import training


def epoch_seconds(threads: int) -> float:
    """Of the second epoch, when everything is warm."""
    torch.set_num_threads(threads)
    run = scratch("busy-cores")
    sizes = {"patch": 32, "batch_size": 8, "epochs": 2, "steps_per_epoch": 15}
    training.train(labelled_cube(512), model="maostfnet", device="cpu", out=run, **sizes)
    *_, last = csv.DictReader((run / "epochs.csv").read_text().splitlines())
    return float(last["seconds"])


def main() -> None:
    targets = Targets()
    every_core = torch.get_num_threads()
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            together = epoch_seconds(every_core)
            alone = epoch_seconds(1)
        finally:
            busy.kill()
    print(f"An epoch takes {together:.1f} s on {every_core} threads, and {alone:.1f} s on one.")
    targets.at_most("times as long as one thread", together / alone, 2)
    targets.exit()


if __name__ == "__main__":
    main()
