"""A window of a label source's own codes, as runs of equal pixels."""

import hashlib
from dataclasses import dataclass

import numpy as np
from imagecodecs import zstd_decode, zstd_encode

# Codes that no source holds.
UNLABELLED = np.iinfo(np.int32).min
UNKNOWN = UNLABELLED + 1
"""Beyond the source's extent, of no known class, or of two: not even --background labels it."""


@dataclass(frozen=True)
class CodeRuns:
    """There are far fewer runs than pixels to check, count and look up."""

    codes: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, pixels: np.ndarray) -> CodeRuns:
        """A run may continue from the end of one row into the next."""
        pixels = pixels.ravel()
        starts = np.flatnonzero(np.concatenate([[True], pixels[1:] != pixels[:-1]]))
        return cls(pixels[starts], np.diff(starts, append=pixels.size))

    def counts(self) -> dict[int, int]:
        """The number of pixels of each code."""
        codes = np.unique(self.codes)
        counts = np.bincount(np.searchsorted(codes, self.codes), self.lengths).astype(int)
        return dict(zip(codes.tolist(), counts.tolist(), strict=True))

    def digest(self) -> str:
        """A hash of the pixels."""
        fits_32_bits = self.codes.max() <= np.iinfo(np.int32).max
        digest = hashlib.sha256(self.codes.astype(np.int32 if fits_32_bits else np.int64).data)
        digest.update(self.lengths.data)
        return digest.hexdigest()

    def packed(self) -> bytes:
        """Compressed, to wait on disk or to travel from a worker."""
        return bytes(zstd_encode(np.array([self.codes, self.lengths], np.int64).tobytes(), level=1))

    @classmethod
    def unpacked(cls, packed: bytes) -> CodeRuns:
        """The inverse of `packed`."""
        return cls(*np.frombuffer(zstd_decode(packed), np.int64).reshape(2, -1))
