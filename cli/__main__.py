"""Lets torchrun start the command: `torchrun --nproc-per-node 2 -m cropcube.cli train ...`."""

import sys

from .main import script

sys.exit(script())
