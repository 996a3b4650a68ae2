"""Mapped and error-adjusted areas."""
