"""Help for the options that mean the same in every command. A docstring's own text wins."""

OPTION_HELP = {
    "title": "The heading of the report, in place of 'Crop map of YEAR'.",
    "workers": "Local worker threads. By default, one per core, as far as memory allows.",
    "scheduler": "The address of a Dask scheduler to use in place of local workers.",
    "device": "cpu, cuda, cuda:N or mps. By default, the fastest that this computer has.",
    "layer": "The layer of a vector file, or the sheet of a workbook, if it has several.",
    "where": "Keep only the features that match, as in \"province = 'Jilin'\".",
    "encoding": "The text encoding of a CSV file or shapefile, such as gbk. By default, UTF-8.",
    "catalog": (
        "planetary-computer, earth-search, cdse, a STAC API's URL, a static catalog's path or "
        "URL, or downloaded products or a folder of them."
    ),
    "collections": "The catalog's collections, as s2=NAME,s1=NAME, where they cannot be guessed.",
    "assets": "The catalog's asset names, as B02=NAME,SCL=NAME, where they cannot be guessed.",
    "offset": "What was added to reflectance: 0 or 1000. By default, metadata and pixels tell.",
    "skip_unreadable": "Leave out scenes that cannot be read, and record which.",
    "json": "Print the result as JSON, and nothing else.",
}
