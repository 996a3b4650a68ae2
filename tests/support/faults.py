"""Ways to damage files and to make a writer fail."""

import errno
from contextlib import contextmanager, suppress
from itertools import count
from unittest.mock import patch

from cropcube.cube import CubeError
from cropcube.cube.common.files import cannot_write
from cropcube.cube.common.storage import LocalStorage


class Killed(BaseException):
    pass


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in sorted(folder.rglob("*"))
        if path.is_file() and ".partial" not in path.parts
    }


def damage(path, how, random):
    content = bytearray(path.read_bytes())
    place = random.randrange(len(content))
    path.unlink()
    if how == "flipped":
        content[place] ^= 1 << random.randrange(8)
        path.write_bytes(content)
    elif how == "cut":
        path.write_bytes(content[:place])


@contextmanager
def failing(after, how):
    """From the `after`th change on, the disk is full, or the process is as good as dead.

    Yields a list that is empty if the block ended before that.
    """
    changes = count()
    failures = []

    def guarded(method):
        def call(storage, *arguments):
            if next(changes) >= after:
                failures.append(method.__name__)
                full = OSError(errno.ENOSPC, "No space left on device")
                raise Killed if how == "killed" else cannot_write(storage.location, full)
            return method(storage, *arguments)

        return call

    names = ("put", "move", "delete", "delete_folder") if how == "killed" else ("put",)
    methods = {name: guarded(getattr(LocalStorage, name)) for name in names}
    with patch.multiple(LocalStorage, **methods), suppress(Killed):
        try:
            yield failures
        except CubeError as error:
            if "No space left" not in str(error):
                raise
