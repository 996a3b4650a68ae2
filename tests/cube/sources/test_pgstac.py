"""stac-fastapi-pgstac on PostgreSQL with PostGIS: the software behind the default provider."""

import copy
import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
import shapely
from archive import assert_same_cube, items_of
from processes import free_port
from services import from_conda_forge, installed, serving

from cropcube import cube
from cropcube.cube.periods import season_periods
from cropcube.cube.sources.catalog import paging
from cropcube.cube.sources.finding import find_scenes

pytestmark = pytest.mark.acceptance

PACKAGES = ("stac-fastapi-pgstac==7.2.0", "pypgstac[psycopg]==0.10.0", "uvicorn")
# PostgreSQL refuses to run as root.
AS_A_USER = ("unshare", "--user", "--map-user=1000") if os.geteuid() == 0 else ()


class Api:
    def __init__(self, url, programs, environment, folder):
        self.url = url
        self.programs = programs
        self.environment = environment
        self.folder = folder
        self.log = folder / "api.log"

    def pypgstac(self, *arguments):
        subprocess.run([self.programs / "pypgstac", *arguments], env=self.environment, check=True)

    def load(self, items):
        names = {item["collection"] for item in items}
        for kind, documents in (("collections", map(collection, names)), ("items", items)):
            path = self.folder / f"{kind}.ndjson"
            path.write_text("\n".join(map(json.dumps, documents)))
            self.pypgstac("load", kind, path, "--method=upsert")

    def searches(self):
        return self.log.read_text().count("POST /search")


def collection(name):
    extent = {
        "spatial": {"bbox": [[-180, -90, 180, 90]]},
        "temporal": {"interval": [["2015-01-01T00:00:00Z", None]]},
    }
    about = {"id": name, "description": "Simulated", "license": "other", "extent": extent}
    return {"type": "Collection", "stac_version": "1.0.0", "links": [], **about}


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    """The environment in which clients find it."""
    programs = from_conda_forge("postgis", "postgresql", "postgis")
    folder = tmp_path_factory.mktemp("postgres")
    port = free_port()
    found_at = {"PGHOST": "127.0.0.1", "PGPORT": str(port), "PGDATABASE": "postgres"}
    environment = os.environ | found_at | {"PGUSER": "stac", "PGPASSWORD": "unused"}
    create = programs / "initdb", "--username=stac", "--encoding=UTF8", "--no-sync"
    subprocess.run([*AS_A_USER, *create, folder / "data"], check=True, capture_output=True)
    start = programs / "postgres", "-D", folder / "data", "-h", "127.0.0.1", "-k", "", "-F"

    def is_ready():
        return not subprocess.run([programs / "pg_isready", "-q"], env=environment).returncode

    with serving([*AS_A_USER, *start], folder / "log", is_ready, env=environment) as server:
        try:
            yield environment
        finally:
            server.terminate()  # Its children have process groups of their own.
            server.wait()


@pytest.fixture(scope="module")
def api(database, tmp_path_factory):
    # PYTHONPATH holds the tests' guard, which would keep pip from its registry.
    install = "env", "-u", "PYTHONPATH", "{folder}/bin/pip", "install", "-q", *PACKAGES
    programs = installed("pgstac", (sys.executable, "-m", "venv", "{folder}"), install) / "bin"
    port = free_port()
    api = Api(f"http://127.0.0.1:{port}", programs, database, tmp_path_factory.mktemp("api"))
    api.pypgstac("migrate")
    start = programs / "uvicorn", "--factory", "stac_fastapi.pgstac.app:create_app"
    with serving([*start, "--host", "127.0.0.1", "--port", port], api.log, port, env=database):
        yield api


def test_a_build_through_the_api_equals_one_from_the_static_catalog(
    api, simulation, stand_in, tmp_path, monkeypatch
):
    stand_in.offer(items_of(simulation.catalog))
    api.load(stand_in.items)
    monkeypatch.setattr(paging, "PAGE_SIZES", (3, 2, 1))
    before = api.searches()
    for name, catalog in (("api", api.url), ("static", simulation.catalog)):
        cube.build(region=simulation.region, year=2019, catalog=catalog, out=tmp_path / name)
    assert_same_cube(tmp_path / "api", tmp_path / "static")
    # Four months of six optical and four radar scenes: two pages each.
    assert api.searches() - before >= 16


def test_every_page_of_a_crowded_month_arrives(api, simulation):
    """Granules of one acquisition share their time, which is what the server sorts by."""
    template = items_of(simulation.catalog)[0]
    start = datetime(2020, 7, 1, tzinfo=UTC)
    last_moment = timedelta(days=31, microseconds=-1)
    times = [start + timedelta(days=number // 130) for number in range(260)]
    times += [start + last_moment, start - timedelta(microseconds=1), start + timedelta(days=31)]
    items = []
    for number, time in enumerate(times):
        item = copy.deepcopy(template) | {"id": f"crowd{number}", "collection": "crowd"}
        item["properties"] |= {"datetime": time.isoformat(), "eo:cloud_cover": number % 100}
        for asset in item["assets"].values():
            asset["href"] = f"http://127.0.0.1/{number}.tif"
        items.append(item)
    api.load(items)
    outline = shapely.box(*template["bbox"])
    options = {"sensors": "s2", "collections": "s2=crowd"}
    found = find_scenes(api.url, outline, season_periods(2020, 7), **options)
    in_july = items[:-2]
    clear = {item["id"] for item in in_july if item["properties"]["eo:cloud_cover"] < 80}
    assert {scene.id for scene in found.scenes} == clear
