import pytest
from archive import stored
from class_maps import predicted, with_errors


@pytest.fixture(scope="session")
def found(labelled_cube):
    """The cube's labels, split and observation counts."""
    return stored(labelled_cube)


@pytest.fixture(scope="session")
def map(labelled_cube, found, tmp_path_factory):
    path = tmp_path_factory.mktemp("map") / "map.tif"
    return predicted(path, labelled_cube, with_errors(found["labels_truth"], 0.15))
