"""Each command's function, and its line in `cube --help`."""

COMMANDS = {
    "demo": ("cli.demo:demo", "Map a simulated piece of Jilin from end to end, offline."),
    "build": ("cube:build", "Build monthly composites from a STAC catalog."),
    "import": ("cube:import_files", "Make a cube from Earth Engine's monthly GeoTIFF files."),
    "labels": ("cube:labels", "Put a label map, polygons or points on a cube's grid."),
    "info": ("cube:info", "Show a cube's grid, coverage, labels and splits."),
    "split": ("cube:split", "Divide a cube into training, validation and test blocks."),
    "train": ("training:train", "Train a network on patches of a cube."),
    "predict": ("evaluation:predict", "Map a cube with a trained network."),
    "evaluate": ("evaluation:evaluate", "Score a map against a cube's labels."),
    "sample": ("evaluation:sample", "Draw a stratified sample of a map, to be labelled."),
    "area": ("evaluation:area", "Report mapped and error-adjusted hectares per class."),
    "study": ("training.studies.dense:study", "Run a paper's experiment, or your own, on a cube."),
    "parcels extract": ("cube.parcels:extract", "Read each parcel's time series from a catalog."),
    "parcels import": ("cube.parcels:import_dataset", "Make a table of PASTIS-R or Brandenburg."),
    "parcels train": ("training.parcels:train", "Train and calibrate a parcel classifier."),
    "parcels calibrate": (
        "evaluation.parcels:calibrate",
        "Bound the risk in a new season or area.",
    ),
    "parcels decide": ("evaluation.parcels:decide", "Accept or defer each parcel as of a date."),
    "parcels evaluate": ("evaluation.parcels:evaluate", "Score accuracy, earliness and risk."),
    "parcels study": ("training.studies.parcels:study", "Run an experiment on a parcel table."),
}

GROUPS = {"parcels": "Call fields in season, with a bound on wrong calls."}
