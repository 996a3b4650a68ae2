"""What a Sentinel-2 product in ESA's SAFE format says about itself."""

import re
from typing import Any, NamedTuple
from xml.etree import ElementTree

from ...common.errors import ReadError
from ..archives import read_file

METADATA = "MTD_MSIL2A.xml"
LEVEL_1C_METADATA = "MTD_MSIL1C.xml"
PRODUCT_NAME = re.compile(
    r"S2[A-D]_MSIL2Ap?_\d{8}T\d{6}_N\d{4}_R\d{3}_T\d\d[A-Z]{3}(_\d{8}T\d{6})?"
)
LEVEL_1C_NAME = re.compile(r"(?<![a-z])(MSI)?L1C(?![a-z])", re.I)


class ProductMetadata(NamedTuple):
    properties: dict[str, Any]
    """As those of a STAC item."""
    raster: dict[str, float]
    """The scale and offset of its reflectance bands, where it states them."""


def read_metadata(href: str) -> ProductMetadata:
    """From MTD_MSIL2A.xml, of which any element may be missing."""
    try:
        root = ElementTree.fromstring(read_file(href))
        texts = {
            element.tag.rpartition("}")[2].removeprefix("L2A_"): element.text.strip()
            for element in root.iter()
            if element.text and element.text.strip()
        }
        return ProductMetadata(_properties(texts), _raster(texts))
    except (ElementTree.ParseError, ValueError, ZeroDivisionError, OSError) as error:
        raise ReadError(
            f"Cannot read {href}: it is damaged ({error}). Download the product again, or delete "
            "that file."
        ) from None


def _properties(texts: dict[str, str]) -> dict[str, Any]:
    properties: dict[str, Any] = {}
    if "PROCESSING_BASELINE" in texts:
        properties["s2:processing_baseline"] = texts["PROCESSING_BASELINE"]
    if "Cloud_Coverage_Assessment" in texts:
        properties["eo:cloud_cover"] = float(texts["Cloud_Coverage_Assessment"])
    return properties


def _raster(texts: dict[str, str]) -> dict[str, float]:
    """ESA adds one offset to every band. Reflectance is (count + offset) / quantification."""
    quantification = float(texts.get("BOA_QUANTIFICATION_VALUE", 10_000))
    raster = {"scale": 1 / quantification}
    if "BOA_ADD_OFFSET" in texts:
        raster["offset"] = float(texts["BOA_ADD_OFFSET"]) / quantification
    return raster
