"""Each command's function, and its line in `cube --help`."""

COMMANDS = {
    "demo": ("cli.demo:demo", "Map a simulated piece of Jilin from end to end, offline."),
    "map": ("training:map", "Make a crop map, its areas and a report, in one go."),
    "build": ("cube:build", "Build a cube from a catalog or from downloaded products."),
    "import": ("cube:import_files", "Make a cube from composites, such as Earth Engine's."),
    "labels": ("cube:labels", "Put a label map, polygons or points on a cube's grid."),
    "info": ("evaluation:info", "Describe a cube, a run or a map."),
    "verify": ("evaluation:verify", "Check a cube or a run for damage."),
    "split": ("cube:split", "Divide a cube into training, validation and test blocks."),
    "train": ("training:train", "Train a model on labelled cubes."),
    "predict": ("evaluation:predict", "Map a cube with a trained model."),
    "evaluate": ("evaluation:evaluate", "Score a map against a cube's labels."),
    "sample": ("evaluation:sample", "Draw a stratified sample of a map, to be labelled."),
    "area": ("evaluation:area", "Report mapped and error-adjusted hectares per class."),
    "fields": ("evaluation:fields", "Add each field's majority class to a register."),
    "change": ("evaluation:change", "Report the hectares that changed class between two maps."),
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
