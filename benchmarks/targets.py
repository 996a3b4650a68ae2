"""Figures beside their targets."""

import sys


class Targets:
    """Prints each figure beside its target, and exits non-zero if any is missed."""

    def __init__(self) -> None:
        self.missed = False

    def at_least(self, title: str, value: float, target: float) -> None:
        self._report(title, value, f"at least {target:g}", value >= target)

    def at_most(self, title: str, value: float, target: float) -> None:
        self._report(title, value, f"at most {target:g}", value <= target)

    def _report(self, title: str, value: float, target: str, met: bool) -> None:
        self.missed |= not met
        print(f"  {'ok    ' if met else 'MISSED'} {title}: {value:.4g} ({target})", flush=True)

    def exit(self) -> None:
        sys.exit(int(self.missed))
