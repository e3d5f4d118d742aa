import socket

import pytest
import yaml

import fedmental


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
            path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | changes))
            # A site would draw its own, which can leave a side of a small file empty.
            (folder / site / "split.key").write_text(f"key of {site}")
        return folder

    return deployed
