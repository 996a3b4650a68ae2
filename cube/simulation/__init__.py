"""A simulated piece of Jilin, as real files. It serves the demo, the tests and the benchmarks."""

from .catalog import simulate
from .files import Simulation
from .products import write_products

__all__ = ["Simulation", "simulate", "write_products"]
