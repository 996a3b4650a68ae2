"""Deciding parcels in season: calibration, decisions and their scores."""

from .decisions import decide
from .recalibration import calibrate
from .scores import evaluate

__all__ = ["calibrate", "decide", "evaluate"]
