from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier
from time import sleep

import pytest

from cropcube.cube import CubeError
from cropcube.cube.common import lock
from cropcube.cube.common.files import check_output
from cropcube.cube.common.outputs import claim_file, claim_folder
from cropcube.cube.common.storage import LocalStorage, ObjectStorage, storage_at


class Killed(BaseException):
    pass


@pytest.fixture(params=["disk", "s3"])
def out(request, tmp_path):
    return str(tmp_path / "out") if request.param == "disk" else request.getfixturevalue("s3")


def claim(out, **options):
    return claim_folder(out, "run", holds_result=lambda folder: folder.exists("card"), **options)


def make(out, version, names=("a/1", "a/2"), fail=False, overwrite=False):
    with claim(out) as held:
        draft = held.draft({"version": version}, overwrite=overwrite)
        for name in (*names, "card"):
            draft.storage.put(name, version.encode())
        if fail:
            raise CubeError("failed")
        draft.publish("card", remove=["a"])
    return draft.resumed


def contents(out):
    storage = storage_at(out)
    return {key: storage.get(key).decode() for key in storage.sizes()}


def test_the_old_result_stays_until_the_new_one_is_whole(out):
    make(out, "old")
    storage_at(out).put("notes", b"mine")
    with pytest.raises(CubeError, match="failed"):
        make(out, "new", ["a/1"], fail=True)
    assert contents(out).items() >= {"a/1": "old", "a/2": "old", "card": "old"}.items()
    with pytest.raises(CubeError, match=r"unfinished run with other settings \(version\)"):
        make(out, "another")
    assert make(out, "new", ["a/1"], overwrite=True)
    assert contents(out) == {"a/1": "new", "card": "new", "notes": "mine"}


@pytest.mark.parametrize("steps", range(8))
def test_a_kill_while_publishing_shows_no_mixture_and_loses_nothing(tmp_path, monkeypatch, steps):
    out = tmp_path / "out"
    make(out, "old")
    left = iter(range(steps))

    def mortal(method):
        def call(*arguments):
            if (out / ".partial/publishing.json").exists() and next(left, None) is None:
                raise Killed
            return method(*arguments)

        return call

    with monkeypatch.context() as patch, suppress(Killed):
        for name in ("move", "delete", "delete_folder"):
            patch.setattr(LocalStorage, name, mortal(getattr(LocalStorage, name)))
        make(out, "new", ["a/1", "b/3"])
    found = contents(out)
    assert "card" not in found or found["card"] == found["a/1"]
    with claim(out):
        pass
    assert contents(out) == {"a/1": "new", "b/3": "new", "card": "new"}
    assert sorted(path.name for path in out.iterdir()) == ["a", "b", "card"]


def test_a_folder_must_be_provably_ours(out):
    with suppress(Killed), claim(out) as held:
        held.target.put("a/1", b"written in place")
        raise Killed
    make(out, "old")
    with pytest.raises(CubeError, match="failed"):
        make(out, "new", fail=True)
    storage_at(out).delete("card")
    with pytest.raises(CubeError, match="not a run"):
        make(out, "new", overwrite=True)


def test_inputs_and_strangers_are_never_replaced(tmp_path):
    (tmp_path / "map.txt").write_text("mine")
    (tmp_path / "link").symlink_to(tmp_path / "map.txt")
    with pytest.raises(CubeError, match="also an input"):
        check_output(tmp_path / "link", overwrite=True, inputs=[None, tmp_path / "map.txt"])
    with claim_file(tmp_path / "map", "map", inputs=[tmp_path / "map.txt"]) as held:
        draft = held.draft({}, overwrite=True)
        for name in ("map", "map.txt"):
            draft.storage.put(name, b"new")
        with pytest.raises(CubeError, match="also an input"):
            draft.publish("map")
    assert (tmp_path / "map.txt").read_text() == "mine"
    storage_at(tmp_path).put("other.partial/notes", b"mine")
    with pytest.raises(CubeError, match="in the way"), claim_file(tmp_path / "other", "map"):
        pass


def test_a_failure_before_any_work_leaves_nothing(tmp_path):
    with pytest.raises(CubeError, match="needs about"), claim(tmp_path / "out") as held:
        held.draft({}, overwrite=False)
        held.require_space(1e18)
    assert not list(tmp_path.iterdir())


def test_one_of_two_writers_gets_a_slow_object_store(s3, monkeypatch):
    together = Barrier(2)
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.05)

    def write(delay):
        lease = lock._Lease(ObjectStorage(s3), s3)
        renew = lease._renew

        def first_renewal():
            together.wait()
            sleep(delay)
            lease._renew = renew
            renew()

        lease._renew = first_renewal
        with suppress(lock.Busy), lease.held():
            sleep(1)
            return delay

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(write, [0, 0.6])) == [0, None]
