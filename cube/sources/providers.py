"""The catalogs that `--catalog` knows by name. A new one is one more `Provider` here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ..common.http import CONNECTIONS
from . import signing

DEFAULT_PROVIDER = "planetary-computer"


@dataclass(frozen=True)
class S3Access:
    """An S3 service with keys of its own. Each `variable` is one of the environment."""

    endpoint: str
    region: str
    endpoint_variable: str
    key_variable: str
    secret_variable: str
    keys_from: str
    """Where a user gets keys."""


@dataclass(frozen=True)
class Provider:
    name: str
    url: str
    """Of its STAC API."""
    collections: Mapping[str, str] = field(default_factory=dict)
    """By sensor. A cube from this provider has all these sensors unless told otherwise."""
    refused_collections: Mapping[str, str] = field(default_factory=dict)
    """With the reason."""
    property_names: Mapping[str, str] = field(default_factory=dict)
    """From the usual name of an item's property, such as `s2:datatake_id`, to this provider's."""
    asset_names: Mapping[str, str] = field(default_factory=dict)
    """By band, where `band_name` cannot read them."""
    radar_convention: str | None = None
    """gamma0 or sigma0."""
    file_prefixes: tuple[str, ...] = ()
    """How the URLs of its files begin. They never change once published. The fields below apply
    to these files alone, whichever catalog lists them."""
    sign: Callable[[str, str | None], str] | None = None
    """`sign(url, refused)` gives the URL to send; `refused` is the last one, if it was denied."""
    s3: S3Access | None = None
    connections: int = CONNECTIONS
    """The most reads at once, in one process."""


PROVIDERS: dict[str, Provider] = {}


def register(provider: Provider) -> None:
    """Make `provider.name` a value of `--catalog` in this process."""
    PROVIDERS[provider.name] = provider


def provider_of_file(href: str) -> Provider | None:
    for provider in PROVIDERS.values():
        if href.startswith(provider.file_prefixes):
            return provider
    return None


register(
    Provider(
        name=DEFAULT_PROVIDER,
        url="https://planetarycomputer.microsoft.com/api/stac/v1",
        collections={"s2": "sentinel-2-l2a", "s1": "sentinel-1-rtc"},
        radar_convention="gamma0",
        file_prefixes=tuple(
            f"https://{account}.blob.core.windows.net/"
            for account in (
                "sentinel2l2a01",
                "sentinel1euwestrtc",
                "landcoverdata",
                "ai4edataeuwest",
            )
        ),
        sign=signing.sign,
    )
)
register(
    Provider(
        name="earth-search",
        url="https://earth-search.aws.element84.com/v1",
        collections={"s2": "sentinel-2-l2a"},
        refused_collections={"sentinel-2-pre-c1-l2a": "its reflectance offset is unconfirmed"},
        file_prefixes=(
            "https://sentinel-cogs.s3.us-west-2.amazonaws.com/",
            "https://e84-earth-search-sentinel-data.s3.us-west-2.amazonaws.com/",
        ),
    )
)
register(
    Provider(
        name="cdse",
        url="https://stac.dataspace.copernicus.eu/v1",
        collections={"s2": "sentinel-2-l2a", "s1": "sentinel-1-global-mosaics"},
        radar_convention="gamma0",
        file_prefixes=("s3://eodata/", "s3://EODATA/"),
        s3=S3Access(
            endpoint="https://eodata.dataspace.copernicus.eu",
            region="default",
            endpoint_variable="CDSE_S3_ENDPOINT",
            key_variable="CDSE_S3_ACCESS_KEY",
            secret_variable="CDSE_S3_SECRET_KEY",
            keys_from="https://eodata-s3keysmanager.dataspace.copernicus.eu",
        ),
        connections=4,
    )
)
