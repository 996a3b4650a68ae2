"""Checking every scene's files before any is composited, and leaving out those that fail."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

from dask.system import CPU_COUNT

from .. import physics
from ..common.console import note
from ..common.errors import CubeError, ReadError
from ..common.files import fingerprint
from ..common.http import CONNECTIONS
from ..common.runner import Runner
from ..physics import OffsetEvidence
from ..sensors import S2
from .providers import provider_of_file
from .ranges import is_remote, s3_settings
from .scenes.contents import scene_contents
from .scenes.inspection import Findings, inspect
from .scenes.reader import Reader
from .scenes.scene import Scene

OFFSET_OPTION = "--offset"
_SCENES_IN_A_JOB = 64

type Checks = Mapping[str, Mapping[str, Any]]
"""Findings as JSON, under a key made of what they depend on."""


class _Job(NamedTuple):
    scenes: Sequence[Scene]
    skip_unreadable: bool


class _Checked(NamedTuple):
    scene: Scene
    findings: Findings | None = None


def check_scenes(
    scenes: Sequence[Scene],
    reader: Reader | None,
    known: Checks,
    runner: Runner | None,
    skip_unreadable: bool,
) -> tuple[list[Scene], dict[str, dict[str, Any]]]:
    """The scenes with their contents, units and offsets settled, and the findings to keep."""

    def check(scenes: Sequence[Scene]) -> list[_Checked]:
        if reader and runner and not runner.is_local:
            return _check_on_workers(runner, (reader, known), _Job(scenes, skip_unreadable))
        return _check_job((reader, known), _Job(scenes, skip_unreadable))

    checked = check(scenes)
    # Metadata that has misled once gets no benefit of the doubt: its other scenes are examined.
    suspects = _suspects(checked)
    examined = check([replace(checked[number].scene, offset=None) for number in suspects])
    checks = {_key(scene): findings._asdict() for scene, findings in checked + examined if findings}
    for number, (scene, findings) in zip(suspects, examined, strict=True):
        checked[number] = _Checked(replace(scene, offset=checked[number].scene.offset), findings)
    return _settled(checked, skip_unreadable), checks


def read_scenes[Result](
    work: Callable[[list[Scene]], Result], scenes: Sequence[Scene], skip_unreadable: bool
) -> tuple[Result, tuple[str, ...]]:
    """`work` done on the scenes that can be read, and the ids of the others."""
    usable = [scene for scene in scenes if not scene.fault]
    skipped = [scene.id for scene in scenes if scene.fault]
    while True:
        try:
            return work(usable), tuple(skipped)
        except ReadError as error:
            unreadable = [scene for scene in usable if _has_file(scene, error.href)]
            if not unreadable:
                raise
            if not skip_unreadable:
                raise _with_remedy(error) from None
            usable = [scene for scene in usable if scene is not unreadable[0]]
            skipped.append(unreadable[0].id)


def _has_file(scene: Scene, href: str | None) -> bool:
    return any(asset.href == href for asset in scene.assets.values())


def _with_remedy(error: ReadError) -> ReadError:
    return ReadError(
        f"{error} Run the same command again to resume, or leave such scenes out with "
        "--skip-unreadable."
    )


def _key(scene: Scene) -> str:
    units = [(asset.scale, asset.offset, asset.in_db) for asset in scene.assets.values()]
    return fingerprint(scene.contents, scene.offset, units)


def _check_on_workers(runner: Runner, shared: tuple[Reader, Checks], job: _Job) -> list[_Checked]:
    starts = range(0, len(job.scenes), _SCENES_IN_A_JOB)
    jobs = [job._replace(scenes=job.scenes[at : at + _SCENES_IN_A_JOB]) for at in starts]
    done = runner.map(_check_job, shared, jobs, title="Checking scenes")
    by_id = {(each.scene.sensor, each.scene.id): each for _, results in done for each in results}
    return [by_id[scene.sensor, scene.id] for scene in job.scenes]


def _check_job(shared: tuple[Reader | None, Checks], job: _Job) -> list[_Checked]:
    reader, known = shared

    def check(scene: Scene) -> _Checked:
        if scene.fault:
            return _Checked(scene)
        try:
            scene = replace(scene, contents=scene_contents(scene))
            if _key(scene) in known:
                return _Checked(scene, Findings(**known[_key(scene)]))
            return _Checked(scene, inspect(reader, scene) if reader else None)
        except ReadError as error:
            if reader and not job.skip_unreadable:
                raise _with_remedy(error) from None
            return _Checked(replace(scene, fault=str(error)))

    hrefs = [asset.href for scene in job.scenes for asset in scene.assets.values()]
    if reader:
        _require_keys(hrefs)
    pool = ThreadPoolExecutor(CONNECTIONS if any(map(is_remote, hrefs)) else CPU_COUNT)
    try:
        return list(pool.map(check, job.scenes))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _require_keys(hrefs: Sequence[str]) -> None:
    for provider in filter(None, map(provider_of_file, hrefs)):
        if provider.s3:
            s3_settings(provider.s3)


def _suspects(checked: list[_Checked]) -> list[int]:
    """The numbers of the scenes that show little, and whose metadata another has proved wrong."""
    misleading = set()
    unproven = []
    for number, (scene, findings) in enumerate(checked):
        if findings and _takes_offset_from_pixels(scene) and scene.offset is not None:
            evidence = OffsetEvidence(findings.evidence)
            if not evidence.is_strong:
                unproven.append(number)
            elif evidence.offset != scene.offset:
                misleading.add(_kind_of_metadata(scene))
    return [number for number in unproven if _kind_of_metadata(checked[number].scene) in misleading]


def _takes_offset_from_pixels(scene: Scene) -> bool:
    return scene.sensor == S2.name and scene.offset_from != OFFSET_OPTION


def _settled(checked: list[_Checked], skip_unreadable: bool) -> list[Scene]:
    """Scenes that have the same metadata speak for those of them that show too little."""
    evidence = defaultdict(list)
    for scene, findings in checked:
        if findings and scene.sensor == S2.name:
            evidence[_kind_of_metadata(scene)].append(OffsetEvidence(findings.evidence))
    scenes = []
    for scene, findings in checked:
        if findings is None:
            scenes.append(scene)
            continue
        scene = _with_units(scene, findings)
        if _takes_offset_from_pixels(scene):
            own = OffsetEvidence(findings.evidence)
            others = evidence[_kind_of_metadata(scene)].copy()
            others.remove(own)
            offset, reason = physics.settle_offset(own, scene.offset, others)
            scene = replace(scene, offset=offset, offset_from=reason)
        if scene.offset is not None:
            scenes.append(scene)
        elif not findings.shows_ground:
            note(f"Leaving out {scene.id}: it is too cloudy to show its reflectance offset.")
        elif skip_unreadable:
            scenes.append(replace(scene, fault=str(physics.unknown_offset(scene.id))))
        else:
            raise CubeError(
                f"{physics.unknown_offset(scene.id)} That applies to every scene; "
                "--skip-unreadable leaves such scenes out instead."
            )
    return scenes


def _kind_of_metadata(scene: Scene) -> tuple[object, ...]:
    return scene.collection, scene.baseline, scene.offset


def _with_units(scene: Scene, findings: Findings) -> Scene:
    assets = dict(scene.assets)
    for band, asset in scene.assets.items():
        if findings.in_db is not None:
            assets[band] = replace(asset, in_db=findings.in_db)
        elif findings.scale is not None and band in S2.all_bands:
            assets[band] = replace(asset, scale=findings.scale)
    return replace(scene, assets=assets)
