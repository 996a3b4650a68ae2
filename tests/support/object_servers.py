"""SeaweedFS for S3 and Azurite for Azure. Each yields the variables that reach it."""

import base64
import hmac
import json
import os
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

import requests
from processes import free_port
from services import from_conda_forge, from_npm, serving

BUCKET = "crops"
SECRET = base64.b64encode(b"a secret of these tests").decode()
_ACCOUNT = "cropcube"
_EXPIRY = "2099-01-01T00:00:00Z"
_VERSION = "2019-12-12"


def seaweedfs_program():
    return from_conda_forge("seaweedfs", "seaweedfs>=4.18") / "weed"


@contextmanager
def seaweedfs(folder, address="127.0.0.1"):
    """With the bucket `BUCKET`, which refuses anonymous requests."""
    folder.mkdir()
    keys = {"accessKey": "tests", "secretKey": SECRET}
    identity = {"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    servers = ("master", "volume", "filer", "s3")
    ports = {
        f"{server}.{port}": free_port() for server in servers for port in ("port", "port.grpc")
    }
    options = ports | {
        "dir": folder,
        "ip": address,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 32,
        "volume.minFreeSpace": "100MiB",
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": folder / "s3.json",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    endpoint = f"http://{address}:{ports['s3.port']}"

    def has_bucket():
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError

        client = boto3.client(
            "s3",
            endpoint_url=endpoint,
            aws_access_key_id="tests",
            aws_secret_access_key=SECRET,
            config=Config(region_name="us-east-1", retries={"total_max_attempts": 1}, proxies={}),
        )
        with suppress(BotoCoreError, ClientError):
            client.create_bucket(Bucket=BUCKET)
        with suppress(BotoCoreError, ClientError):
            return client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready")

    command = [seaweedfs_program(), "server", *(f"-{k}={value}" for k, value in options.items())]
    with serving(command, folder / "log", has_bucket, cwd=folder):
        yield {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": "tests",
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }


@contextmanager
def azurite(folder):
    """With the container `BUCKET`. The variables lack a key: add `SECRET` or `azure_token()`."""
    folder.mkdir()
    port = free_port()
    command = [from_npm("azurite", "azurite@3") / "azurite-blob", "--blobHost", "127.0.0.1"]
    command += ["--blobPort", port, "--inMemoryPersistence", "--disableTelemetry", "--silent"]
    environment = os.environ | {"AZURITE_ACCOUNTS": f"{_ACCOUNT}:{SECRET}"}
    endpoint = f"http://127.0.0.1:{port}/{_ACCOUNT}"
    with serving(command, folder / "log", port, cwd=folder, env=environment):
        requests.put(f"{endpoint}/{BUCKET}?restype=container&{_account_token()}").raise_for_status()
        yield {"AZURE_STORAGE_ACCOUNT_NAME": _ACCOUNT, "AZURE_STORAGE_ENDPOINT": endpoint}


def azure_token(permissions="racwdl"):
    """A shared access signature for the container."""
    fields = {"sp": permissions, "se": _EXPIRY, "sv": _VERSION, "sr": "c"}
    container = f"/blob/{_ACCOUNT}/{BUCKET}"
    return _signed(
        fields, [permissions, "", _EXPIRY, container, *[""] * 3, _VERSION, "c", *[""] * 6]
    )


def _account_token():
    fields = {"sp": "cw", "ss": "b", "srt": "c", "se": _EXPIRY, "sv": _VERSION}
    return _signed(fields, [_ACCOUNT, "cw", "b", "c", "", _EXPIRY, "", "", _VERSION, ""])


def _signed(fields, lines):
    digest = hmac.digest(base64.b64decode(SECRET), "\n".join(lines).encode(), "sha256")
    return urlencode(fields | {"sig": base64.b64encode(digest)})
