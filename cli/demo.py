"""`cube demo`: `cube map` and the parcel commands, on simulated data."""

import shlex
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from ..cube.common.console import Report, note, stderr
from ..cube.common.errors import CubeError
from ..cube.common.files import staged
from ..cube.geo.window import Window
from ..cube.plotting.drawing import FALSE_COLOUR, draw_classes, panels, stretched
from ..cube.simulation import Simulation, simulate
from ..cube.store.store import Store
from ..evaluation.class_map import ClassMap
from .demo_parcels import parcel_commands
from .main import call

OTHER_LABELS = ("secondary", "coarse")
"""Maps that disagree with the primary one, for the notebooks and studies."""
_SCENES = Path("simulated")


class DemoReport(Report):
    simulated: bool = True
    map: str
    picture: str
    report: str
    macro_f1: float

    def lines(self) -> Iterator[RenderableType]:
        yield f"\nTest macro F1 is {self.macro_f1:.3f}. The data is simulated, not observed."
        yield f"Map: {self.map}\nPicture: {self.picture}\nReport: {self.report}"


def demo(*, out: str | Path = "cube-demo") -> DemoReport:
    """Map a simulated piece of Jilin from end to end. It needs no network.

    Parameters
    ----------
    out
        The folder to work in.
    """
    folder = Path(out).expanduser().resolve()
    marker = folder / _SCENES / "README.txt"
    if folder.exists() and not marker.exists() and (folder.is_file() or any(folder.iterdir())):
        raise CubeError(f"{out} holds something else. Choose another --out.")
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.write_text("Everything here is simulated by `cube demo`. Nothing was observed.\n")
    note(f"This demo's data is simulated: 59 km² of Jilin in 2019. Working in {folder}.")
    with chdir(folder):
        files = Simulation(_SCENES)
        if not files.catalog.exists():
            simulate(files.folder)
        result = _run(
            f"map --region {files.region} --year {files.year} --catalog {files.catalog} "
            f"--labels {files.labels('primary')} --codes {files.codes('primary')} --out .",
            "--title",
            "Crop map of simulated data",
        )
        for name in OTHER_LABELS:
            _run(f"labels cube.zarr {name} {files.labels(name)} --codes {files.codes(name)}")
        _draw(Path("map.png"))
        for command in parcel_commands(files):
            _run(command)
    return DemoReport(
        map=str(folder / "map.tif"),
        picture=str(folder / "map.png"),
        report=str(folder / "report.html"),
        macro_f1=result.scores.macro_f1,
    )


def _run(command: str, *more_words: str) -> Any:
    words = [*command.split(), *more_words]
    stderr.print(f"\n$ cube {shlex.join(words)}", style="bold", soft_wrap=True)
    report = call(words)
    stderr.print(report, soft_wrap=True)
    return report


def _draw(path: Path) -> None:
    store = Store.open("cube.zarr")
    whole = Window.whole(store.manifest.shape)
    figure, axes = panels("Sentinel-2, August (simulated)", "Labels (simulated)", "Map")
    features = store.feature_set(list(FALSE_COLOUR))
    (august,) = features(*store.read_bands(whole, store.periods(8)))
    axes[0].imshow(stretched(august, FALSE_COLOUR), interpolation="nearest")
    legend = store.manifest.labels["primary"].legend
    draw_classes(axes[1], store.labels("primary").read(whole), legend)
    with ClassMap.open("map.tif") as classes:
        draw_classes(axes[2], classes.read(whole), classes.legend)
    with staged(path) as draft:
        figure.savefig(draft, dpi=110)
