"""Random sequences of what users do to a cube, and of what happens to them.

After each step, a map is that of a clean run on the same inputs or a clear error, and no finished
result has been lost.
"""

import random
import shutil
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import numpy as np
import pytest
from archive import Archive, write_raster
from faults import damage, failing
from runs import read

from cropcube import cube, evaluation
from cropcube.cube import CubeError
from cropcube.cube.store.snapshot import CubeDamaged
from cropcube.cube.store.verify import verify_cube

PINNED = Path(__file__).parent / "format-1.zip"
CODES = "0=rice,1=other"
IMAGERY = ["optical", "optical_count", "sar", "sar_count"]


@pytest.fixture(scope="module")
def small_run(tmp_path_factory):
    """It takes July and August, and tells bright fields from dark ones."""
    folder = tmp_path_factory.mktemp("pinned")
    shutil.unpack_archive(PINNED, folder)
    return folder / "run"


class Project:
    """A cube, its catalog and its map, beside what each of them should hold."""

    def __init__(self, folder, run, seed):
        self.luck = random.Random(seed)
        self.pixels = np.random.default_rng(seed)
        self.run = run
        self.archive = Archive(folder)
        self.cube = folder / "cube.zarr"
        self.map = folder / "map.tif"
        self.months = "7,8"
        self.clean_cubes = 0
        self.change_scenes()
        self.archive.build(months=self.months)
        self.states = [(self.clean_cube(), None)]
        """The clean twin and the labels that the cube may have: after a failure, one of two."""
        self.damaged = set()
        self.finished_map = None

    def fields(self):
        return np.kron(self.pixels.integers(0, 2, (8, 8)), np.ones((4, 4), int))

    def clean_cube(self):
        self.clean_cubes += 1
        return self.archive.build(f"clean-{self.clean_cubes}/cube.zarr", months=self.months)

    def change_scenes(self):
        """Other pixels under the same ids."""
        self.archive.items = [item for item in self.archive.items if "scene" in item["id"]]
        fields = self.fields()
        for month in ("07", "08"):
            self.archive.optical(f"{month}-05", 1000 + 2000 * fields, id=f"optical-{month}")
            self.archive.radar(f"{month}-05", 10.0 ** (-1 - fields), id=f"radar-{month}")

    def update(self):
        day = f"{self.luck.randint(7, 9):02}-{self.luck.randint(6, 28):02}"
        self.archive.optical(day, 1000 + 2000 * self.fields())
        self.months = "7-9"
        self.build()

    def rebuild(self):
        self.change_scenes()
        self.build()

    def overwrite(self):
        self.change_scenes()
        self.build(overwrite=True)

    def build(self, overwrite=False):
        twin = self.clean_cube()
        new = [(twin, None if overwrite else labels) for _, labels in self.states]
        self.states += new
        with self.perhaps_failing():
            self.archive.build(months=self.months, overwrite=overwrite)
            self.states = new
            self.damaged = {key for key in self.damaged if "labels" in key and not overwrite}
            assert all("labels" in each.file for each in verify_cube(self.cube).damage)

    def relabel(self):
        labels = self.fields()
        file = write_raster(self.archive.folder / "labels.tif", np.uint8(labels))
        new = [(twin, labels) for twin, _ in self.states]
        self.states += new
        with self.unless_damaged(), self.perhaps_failing():
            cube.labels(self.cube, "survey", file, codes=CODES, overwrite=True)
            self.states = new

    def damage(self):
        """Any file that is in place. The root and its copy are never both damaged."""
        if (self.cube / ".partial" / "publishing.json").exists():
            return
        files = [path for path in sorted(self.cube.rglob("*")) if path.is_file()]
        files = [path for path in files if ".partial" not in path.parts and path.stat().st_size]
        if self.luck.random() < 0.6:
            files = [path for path in files if path.parents[4] == self.cube / "optical"] or files
        path = self.luck.choice(files)
        key = path.relative_to(self.cube).as_posix()
        if not {"zarr.json", "provenance/manifest.json"} <= self.damaged | {key}:
            damage(path, self.luck.choice(["missing", "cut", "flipped"]), self.luck)
            self.damaged.add(key)

    def failed_predict(self):
        """The same command then finishes the map."""
        with self.unless_damaged(), failing(self.luck.randrange(12), "full"):
            self.map_of(self.cube, self.map, overwrite=True)
            self.finished_map = read(self.map)
        self.check()
        self.predict(overwrite=True)

    def predict(self, overwrite=None):
        overwrite = overwrite or self.luck.random() < 0.7
        try:
            with self.unless_damaged():
                self.map_of(self.cube, self.map, overwrite=overwrite)
                self.finished_map = read(self.map)
                twins = {twin for twin, _ in self.states}
                clean = [self.map_of(twin, twin.with_name("map.tif")) for twin in twins]
                assert any(np.array_equal(self.finished_map, each) for each in clean)
        except CubeError as error:
            assert not overwrite and "--overwrite" in str(error)

    def map_of(self, source, out, **options):
        evaluation.predict(self.run, source, out=out, runtime="torch", **options)
        return read(out)

    def check(self):
        if self.finished_map is not None:
            np.testing.assert_array_equal(read(self.map), self.finished_map)
        with self.unless_damaged():
            found = cube.open(self.cube).drop_vars("features").load()
            labels = found.labels_survey.values if "labels_survey" in found else None
            self.states = [
                (twin, expected)
                for twin, expected in self.states
                if np.array_equal(labels, expected)
                and found[IMAGERY].equals(cube.open(twin)[IMAGERY])
            ][-1:]
            assert self.states

    @contextmanager
    def perhaps_failing(self):
        after = self.luck.randrange(70) if self.luck.random() < 0.4 else 10**6
        with failing(after, self.luck.choice(["killed", "full"])):
            yield

    def unless_damaged(self):
        return suppress(CubeDamaged) if self.damaged else nullcontext()


@pytest.mark.parametrize(
    ("seed", "steps"),
    [(0, 8), *(pytest.param(seed, 40, marks=pytest.mark.acceptance) for seed in range(1, 21))],
)
def test_any_sequence_gives_a_clean_map_or_an_error(small_run, tmp_path, seed, steps):
    project = Project(tmp_path, small_run, seed)
    actions = ["build", "update", "rebuild", "overwrite", "relabel", "damage", "predict"]
    actions += ["failed_predict"]
    sequence = []
    while len(sequence) < steps:
        sequence += project.luck.sample(actions, len(actions))
    for action in sequence:
        print(action)
        getattr(project, action)()
        project.check()
    project.archive.build(months=project.months)

    np.testing.assert_array_equal(
        project.map_of(project.cube, project.map, overwrite=True),
        project.map_of(project.clean_cube(), tmp_path / "last.tif"),
    )
