"""A coordinator and four sites on a network of their own, with 100 ms of delay each way."""

import json
import time
from contextlib import ExitStack

import pytest
import yaml

import fedmental
from tests.fedmental.tools.deployment.made_up_sites import OFFICE, office
from tests.fedmental.tools.deployment.namespaces import Namespace, Wire, can_make_namespaces
from tests.fedmental.tools.deployment.processes import Processes, assert_end_well, wait_until
from tests.support import read_csv, write_csv

pytestmark = pytest.mark.slow

HOST = "coordinator.consortium.test"
SITES = ("east", "north", "south", "west")
RUN = "surveys/dp --privacy.trust distributed --aggregation.dropout_share 0.25 --listen 0.0.0.0"


def write_sites(net):
    for name in SITES:
        write_csv(net / name / "data.csv", office(2500, name))
        path = net / name / "site.yaml"
        policy = {"data": OFFICE, "epsilon": 1, "honest_nodes": 3, "compare_with_alone": False}
        path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | policy))


def wire_up(stack, folder):
    """Each party's namespace, and each site's wires up and down."""
    (folder / "hosts").write_text("127.0.0.1 localhost\n")
    spaces = {"coordinator": Namespace(stack, folder / "hosts")}
    wires = {}
    for number, name in enumerate(SITES):
        hub, own = f"192.0.2.{2 * number + 1}", f"192.0.2.{2 * number + 2}"
        (folder / f"hosts-{name}").write_text(f"127.0.0.1 localhost\n{hub} {HOST}\n")
        spaces[name] = Namespace(stack, folder / f"hosts-{name}")
        ends = spaces[name].plug("uplink", own, hub), spaces["coordinator"].plug(name, hub, own)
        wires[name] = Wire(stack, *ends, delay=0.1), Wire(stack, *ends[::-1], delay=0.1)
    return spaces, wires


def test_a_run_survives_a_cut_a_killed_site_and_a_killed_coordinator(tmp_path):
    if not can_make_namespaces():
        pytest.skip("needs Linux, iproute2 and the right to make namespaces")
    net = fedmental.deploy(SITES, tmp_path / "net", host=HOST)
    write_sites(net)
    out = tmp_path / "run"

    def wait_for_a_charge(name):
        path = net / name / "ledger.json"
        before = path.exists() and path.stat().st_mtime_ns
        wait_until(lambda: path.exists() and path.stat().st_mtime_ns != before, coordinator)

    def wait_to_read(text):
        wait_until(lambda: text in coordinator.log.read_text(), coordinator)

    with ExitStack() as stack:
        spaces, wires = wire_up(stack, tmp_path)
        processes = stack.enter_context(Processes(tmp_path))

        def start(name, *arguments):
            return processes.start(net / name, *arguments, inside=spaces[name].inside)

        coordinator = start("coordinator", *RUN.split(), "--out", out)
        sites = {name: start(name) for name in SITES}

        wait_for_a_charge("west")
        for wire in wires["west"]:
            wire.is_cut = True
        wait_to_read("No answer from west")
        for wire in wires["west"]:
            wire.is_cut = False
        wait_for_a_charge("west")

        # The reply's head gets through. With no answer to it, its pieces are never sent.
        wait_for_a_charge("south")
        wires["south"][1].is_cut = True
        time.sleep(1)
        sites["south"].kill()
        sites["south"].wait()
        wires["south"][1].is_cut = False
        wait_to_read("No answer from south")
        sites["south"] = start("south")
        wait_for_a_charge("south")

        wait_for_a_charge("east")
        coordinator.kill()
        coordinator.wait()
        coordinator = start("coordinator", *RUN.split(), "--out", out, "--resume")
        assert_end_well(coordinator, *sites.values())

    assert "was paid for and lost" in coordinator.log.read_text()
    rounds = len(read_csv(out / "metrics.csv"))
    times = {}
    for name in SITES:
        assert fedmental.spent(net / name)["spent"] <= 1
        spent = json.loads((net / name / "ledger.json").read_text())["spent"]
        times[name] = {sum(history.values()) for history in spent.values()}
    assert times["east"] == {1, rounds}  # Those who are scored, and those who train.
    assert max(times["west"] | times["south"]) < rounds
    scores = fedmental.evaluate(net / "west" / "runs" / "run" / "joint", net / "east" / "data.csv")
    assert scores["test"]["accuracy"] > scores["constant"]["accuracy"] + 0.1
