import inspect
import json
import shutil
import subprocess
import sys

import pytest
from processes import program

from cropcube.cli.commands import COMMANDS
from cropcube.cli.main import _function
from cropcube.cli.option_help import OPTION_HELP


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from cropcube.cli.main import main; main(['--help']);"
        "assert not {'numpy', 'torch', 'dask'} & sys.modules.keys()"
    )
    assert b"demo" in subprocess.check_output([sys.executable, "-c", script])


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_explained(run, command):
    function = _function(command.split())
    explained = {line.strip() for line in function.__doc__.splitlines()}
    assert set(inspect.signature(function).parameters) <= explained | OPTION_HELP.keys()
    code, out, _ = run(*command.split(), "--help")
    assert code == 0 and "--json" in out


def test_the_installed_command_prints_only_json_or_one_error_line(labelled_cube):
    def cube(*words):
        return subprocess.run([program("cube"), *words], capture_output=True, text=True)

    assert json.loads(cube("info", labelled_cube, "--json").stdout)["complete"]
    failed = cube("info", labelled_cube / "optical", "--json")
    assert (failed.returncode, failed.stdout, len(failed.stderr.splitlines())) == (1, "", 1)


def test_names_are_printed_whatever_the_systems_encoding(labelled_cube, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    path = shutil.copytree(labelled_cube, tmp_path / "吉林.zarr")
    assert "吉林.zarr" in subprocess.check_output([program("cube"), "info", path]).decode()


def test_the_demo_leaves_other_folders_alone(run, tmp_path):
    (tmp_path / "thesis.txt").touch()
    code, _, err = run("demo", "--out", tmp_path)
    assert code == 1 and "holds something else" in err


@pytest.mark.slow
def test_the_demo(run, tmp_path):
    for _ in range(2):
        code, out, err = run("demo", "--out", tmp_path, "--json")
        assert code == 0 and "simulated" in err and "$ cube map" in err
        assert 0.85 <= json.loads(out)["macro_f1"] < 0.99
    assert (tmp_path / "map.png").exists()
    assert ">Crop map of simulated data</h1>" in (tmp_path / "report.html").read_text()
