"""Every name and option in the manual of release 0.1.0 still exists: programs rely on them."""

import inspect
from pkgutil import resolve_name

import pytest

from cropcube import cube, models
from cropcube.cli.commands import COMMANDS

TILES = "workers scheduler"
CATALOG = "year months catalog collections assets offset"
STUDY = f"out seeds budget recipe epochs runs dry_run overwrite {TILES}"
POLICY = "year risk rule block_km"

COMMAND_OPTIONS = {
    "demo": "out",
    "build": f"region {CATALOG} sensors crs out dry_run orbit skip_unreadable tile "
    f"overwrite {TILES}",
    "import": f"out year sar_convention overwrite {TILES}",
    "labels": f"codes column background nodata collection asset catalog overwrite {TILES}",
    "info": "",
    "split": f"name labels method seed {TILES}",
    "train": "out model recipe labels months random_months teacher epochs patch batch_size seed "
    f"overwrite {TILES}",
    "predict": "out months precision mask all_land probabilities min_pixels runtime tile "
    f"overwrite {TILES}",
    "evaluate": "against subset native zones column strata min_crop_cover baseline report "
    f"overwrite {TILES}",
    "sample": f"size out seed overwrite {TILES}",
    "area": f"zones column reference {TILES}",
    "study": f"{STUDY} labels against months patch batch_size runtime",
    "parcels extract": f"{CATALOG} out column id_column sensors bands keep_clouds recipe "
    f"overwrite {TILES}",
    "parcels import": "out year overwrite",
    "parcels train": f"out model recipe epochs seed checkpoints fold {POLICY} overwrite",
    "parcels calibrate": f"as_of {POLICY}",
    "parcels decide": "as_of out previous year overwrite",
    "parcels evaluate": "against as_of year block_km",
    "parcels study": f"{STUDY} folds replay checkpoints {POLICY}",
}
FUNCTION_OPTIONS = {
    "cube:build": COMMAND_OPTIONS["build"],
    "cube:import_files": COMMAND_OPTIONS["import"],
    "cube:info": "",
    "cube:labels": COMMAND_OPTIONS["labels"],
    "cube:split": COMMAND_OPTIONS["split"],
    "cube:open": "",
    "cube:patches": "subset patch months labels split features",
    "cube:raw_scenes": f"region {CATALOG} sensor mask_clouds",
    "models:create": "classes months",
    "models:load": "",
    "models:default_options": "name",
    "training:train": COMMAND_OPTIONS["train"],
    "evaluation:predict": COMMAND_OPTIONS["predict"],
    "evaluation:evaluate": COMMAND_OPTIONS["evaluate"],
    "evaluation:sample": COMMAND_OPTIONS["sample"],
    "evaluation:area": COMMAND_OPTIONS["area"],
    "cube.parcels:extract": COMMAND_OPTIONS["parcels extract"],
    "cube.parcels:import_dataset": COMMAND_OPTIONS["parcels import"],
    "training.parcels:train": COMMAND_OPTIONS["parcels train"],
    "evaluation.parcels:calibrate": COMMAND_OPTIONS["parcels calibrate"],
    "evaluation.parcels:decide": COMMAND_OPTIONS["parcels decide"],
    "evaluation.parcels:evaluate": COMMAND_OPTIONS["parcels evaluate"],
    "training.studies.dense:study": COMMAND_OPTIONS["study"],
    "training.studies.parcels:study": COMMAND_OPTIONS["parcels study"],
}
PICTURE_OPTIONS = {
    "true_colour": "months",
    "false_colour": "months",
    "index": "name months limits",
    "gaps": "months sensor",
    "labels": "names",
    "conflicts": "names",
    "prediction": "maps labels",
    "trajectories": "channels labels",
    "history": "place channels",
    "show": "layer months",
    "explore": "",
    "export": "layer month overwrite",
}
CHANNELS = "B02 B03 B04 B05 B08 B11 B12 NDVI EVI LSWI GCVI NDRE VV VH VV_minus_VH VV_over_VH"


def missing(options, function):
    return set(options.split()) - inspect.signature(function).parameters.keys()


@pytest.mark.parametrize("command", COMMAND_OPTIONS)
def test_a_command_keeps_its_options(command):
    target, _ = COMMANDS[command]
    assert not missing(COMMAND_OPTIONS[command], resolve_name(f"cropcube.{target}"))


@pytest.mark.parametrize("name", FUNCTION_OPTIONS)
def test_a_function_keeps_its_options(name):
    assert not missing(FUNCTION_OPTIONS[name], resolve_name(f"cropcube.{name}"))


def test_a_dataset_keeps_its_pictures(labelled_cube):
    accessor = cube.open(labelled_cube).crop
    for name, options in PICTURE_OPTIONS.items():
        assert not missing(options, getattr(accessor, name)), name
    layers = "NDVI optical sar features true_colour false_colour conflicts gaps radar_gaps"
    assert {*layers.split(), "labels_primary", "split_default"} <= set(accessor.layers)


def test_the_other_names_remain(trained_run):
    assert list(cube.CHANNELS) == CHANNELS.split()
    assert issubclass(cube.CubeError, Exception)
    run = models.load(trained_run)
    assert callable(run.standardise) and callable(run.network.outputs)
    assert (run.card.months, run.card.labels) == ((6, 7, 8, 9), ("primary",))
    assert run.card.split == "default"
