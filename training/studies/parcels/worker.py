"""The commands behind one parcel trial: `parcels train` and `parcels evaluate`."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ....cube.common.command_line import command_line
from ....cube.common.console import note, stderr
from ....cube.common.files import file_fingerprint
from ....cube.parcels.reading import ParcelFile
from ....evaluation.parcels.scores import Replayed, replayed
from ...parcels.train import train
from ..spec import Settings
from ..subject import TrialWorker, data_changed
from ..trials import Run, Trial, TrialResult
from .scoring import trial_result

note_once = cache(note)


@dataclass(frozen=True)
class TableWorker(TrialWorker):
    fingerprints: dict[Path, str]
    """Of the user's tables."""
    device: str | None

    def train(self, run: Run) -> None:
        train(run.data, **run.arguments, device=self.device)

    def score(self, trial: Trial) -> TrialResult:
        return trial_result(self.replay(trial), is_replay=trial.score["year"] is None)

    def replay(self, trial: Trial) -> Replayed:
        """Every row and figure replays the same parcels, and would repeat the same notes."""
        with stderr.capture() as said:
            played = replayed(trial.run.folder, scored_file(trial), **self._replay_options(trial))
        for line in said.get().splitlines():
            note_once(line)
        return played

    def commands(self, trial: Trial) -> list[str]:
        lines = [
            command_line("parcels train", run.data, options=run.arguments | {"device": self.device})
            for run in filter(None, (trial.other, trial.run))
        ]
        options = self._replay_options(trial) | trial.score["reading"]
        lines.append(
            command_line("parcels evaluate", trial.run.folder, trial.data, options=options)
        )
        return lines

    def require_unchanged(self) -> None:
        for path, expected in self.fingerprints.items():
            if not path.is_file() or file_fingerprint(path) != expected:
                raise data_changed(path)

    def _replay_options(self, trial: Trial) -> Settings:
        against = trial.other and trial.other.folder
        return {"against": against, "year": trial.score["year"], "device": self.device}


def scored_file(trial: Trial) -> ParcelFile:
    """The table that a trial is scored on."""
    return ParcelFile.at(trial.data, **trial.score["reading"])
