import socket

import pytest
import yaml

import fedmental

_CONSENT = {"exact_sums": True, "labels": ["control", "depression"]}


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def deployed(tmp_path, port):
    """Deploys sites, each given as its changes to the policy. Gives the folder above them."""

    def deployed(name="net", **sites):
        folder = fedmental.deploy(list(sites), tmp_path / name, port=port)
        for site, changes in sites.items():
            path = folder / site / "site.yaml"
            policy = yaml.safe_load(path.read_text()) | _CONSENT | changes
            path.write_text(yaml.safe_dump(policy))
            # A site would draw its own, which can leave a side of a small file empty.
            (folder / site / "split.key").write_text(f"key of {site}")
        return folder

    return deployed
