"""A simulation's optical scenes as Level-2A products, in ESA's SAFE layout."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import Any

import rasterio.shutil

from ..physics import ESA_OFFSET
from ..sensors import S2
from .files import Simulation

_BANDS_IN_A_PRODUCT = 13
_METADATA = """<?xml version="1.0" encoding="UTF-8"?>
<n1:Level-2A_User_Product
    xmlns:n1="https://psd-14.sentinel2.eo.esa.int/PSD/User_Product_Level-2A.xsd">
  <n1:General_Info>
    <Product_Info>
      <PRODUCT_START_TIME>{time:%Y-%m-%dT%H:%M:%S}.024Z</PRODUCT_START_TIME>
      <PRODUCT_URI>{name}</PRODUCT_URI>
      <PRODUCT_TYPE>S2MSI2A</PRODUCT_TYPE>
      <PROCESSING_BASELINE>{baseline}</PROCESSING_BASELINE>
    </Product_Info>
    <Product_Image_Characteristics>
      <QUANTIFICATION_VALUES_LIST>
        <BOA_QUANTIFICATION_VALUE unit="none">10000</BOA_QUANTIFICATION_VALUE>
        <AOT_QUANTIFICATION_VALUE unit="none">1000.0</AOT_QUANTIFICATION_VALUE>
      </QUANTIFICATION_VALUES_LIST>
      {offsets}
    </Product_Image_Characteristics>
  </n1:General_Info>
  <n1:Quality_Indicators_Info>
    <Cloud_Coverage_Assessment>{cloud}</Cloud_Coverage_Assessment>
  </n1:Quality_Indicators_Info>
</n1:Level-2A_User_Product>
"""

type Json = dict[str, Any]


def write_products(simulation: Simulation, folder: Path, block: int = 1024) -> list[Json]:
    """Write the same pixels as lossless JPEG 2000. Returns STAC items that point to those files."""
    paths = sorted(simulation.folder.glob("S2_*/item.json"))
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda path: _write(path, folder, block), paths))


def _write(item_path: Path, folder: Path, block: int) -> Json:
    item = json.loads(item_path.read_text())
    properties = item["properties"]
    time = datetime.fromisoformat(properties["datetime"])
    stamp = f"{time:%Y%m%dT%H%M%S}"
    baseline = properties["s2:processing_baseline"]
    tile = f"T{properties['proj:epsg'] % 100}TYJ"
    name = f"S2A_MSIL2A_{stamp}_N{baseline.replace('.', '')}_R089_{tile}_{stamp}.SAFE"
    images = folder / name / "GRANULE" / f"L2A_{tile}_A021000_{stamp}" / "IMG_DATA"
    for band, asset in item["assets"].items():
        metres = S2.band(band).metres if band in S2.all_bands else 20
        target = images / f"R{metres}m" / f"{tile}_{stamp}_{band}_{metres}m.jp2"
        target.parent.mkdir(parents=True, exist_ok=True)
        options = {"reversible": "yes", "quality": 100, "blockxsize": block, "blockysize": block}
        with rasterio.Env(GDAL_PAM_ENABLED=False):
            source = item_path.parent / asset["href"]
            rasterio.shutil.copy(source, target, driver="JP2OpenJPEG", **options)
        asset |= {"href": str(target.resolve()), "type": "image/jp2"}
    metadata = _METADATA.format(
        time=time,
        name=name,
        baseline=baseline,
        offsets=_offsets() if baseline >= "04.00" else "",
        cloud=properties["eo:cloud_cover"],
    )
    (folder / name / "MTD_MSIL2A.xml").write_text(metadata)
    return item


def _offsets() -> str:
    rows = "".join(
        f'<BOA_ADD_OFFSET band_id="{number}">-{ESA_OFFSET}</BOA_ADD_OFFSET>'
        for number in range(_BANDS_IN_A_PRODUCT)
    )
    return f"<BOA_ADD_OFFSET_VALUES_LIST>{rows}</BOA_ADD_OFFSET_VALUES_LIST>"
