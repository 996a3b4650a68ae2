"""A simulated piece of Jilin, as real files. It serves the demo, the tests and the benchmarks."""

from .catalog import Simulation, simulate

__all__ = ["Simulation", "simulate"]
