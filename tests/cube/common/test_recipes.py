from pathlib import Path

import pytest
from pydantic import BaseModel

from cropcube.cube.common.errors import CubeError
from cropcube.cube.common.recipes import load_recipe


class Loss(BaseModel, extra="forbid"):
    edge_weight: float = 0


class Job(BaseModel, extra="forbid"):
    batch_size: int = 1
    labels: str = ""
    loss: Loss | None = None
    codes: dict[str, str] = {}


def load(tmp_path, content, **overrides):
    (tmp_path / "job.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_recipe(Job, tmp_path / "job.toml", Path("none"), overrides)


def test_toml_as_people_save_it(tmp_path):
    text = "\ufeffBatch-Size = 4\r\n[Loss]\r\nEDGE-weight = 2\r\n[codes]\r\nWinter-Rye = 'rye'"
    expected = Job(batch_size=4, loss=Loss(edge_weight=2), codes={"Winter-Rye": "rye"})
    assert load(tmp_path, text) == expected
    assert load(tmp_path, text, batch_size=8).batch_size == 8


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("batch_size = 1\nbatch-size = 2", "batch_size twice"),
        ('labels = "C:\\data\\a.shp"', "single quotes"),
        ('labels = "C:\\new\\fields.shp"', "single quotes"),
        ("batch_size = 1\nlabels = \u201ca.shp\u201d\n", "plain spaces, quotes.*labels ="),
        ("labels = a.shp", "The line reads: labels = a.shp"),
        ('labels = "样点.csv"'.encode("gbk"), "Save it as UTF-8"),
        ("size = 1", "size: no such key"),
    ],
)
def test_a_fault_is_named(tmp_path, content, cause):
    with pytest.raises(CubeError, match=cause):
        load(tmp_path, content)
