"""A site's budget survives a lost ledger, new ids, another site's knowledge and a restart."""

import copy
import json
import shutil
from contextlib import suppress

import pytest
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS, Key, Stage
from hypothesis import given
from hypothesis import strategies as st

import fedmental
from fedmental import InputError
from fedmental.tools.deployment.policy import Refused
from fedmental.tools.deployment.site import join as joining
from fedmental.tools.deployment.site import rejoining
from strategies.accounting import Ledger, SkellamRelease
from tests.fedmental.tools.deployment.made_up_sites import (
    CSSRS,
    LOCAL,
    Sites,
    charges,
    client_at,
    fit,
    write_site,
)
from tests.support import made_up_posts, write_csv

DISTRIBUTED = {"features.encoder": None, "privacy.trust": "distributed", "federation.rounds": 3}
HALF = LOCAL | {"noise_std": 2 * LOCAL["noise_std"]}


def three_sites(folder, **policy):
    return [write_site(folder / name, honest_nodes=3, **policy) for name in ("a", "b", "c")]


def delete(site):
    (site / "ledger.json").unlink()


def rename_a_key(site):
    (site / "ledger.json").write_text((site / "ledger.json").read_text().replace("spent", "spdnt"))


def give_new_ids(site):
    write_csv(site / "data.csv", made_up_posts(60, CSSRS, prefix="renamed"))


def restore_an_old_copy(site):
    shutil.copy(site / "backup", site / "ledger.json")


@pytest.mark.parametrize("mishap", [delete, rename_a_key, give_new_ids, restore_an_old_copy])
def test_the_site_stops_and_the_remedy_refunds_nothing(mishap, tmp_path):
    site = write_site(tmp_path / "north", epsilon=1)
    fit(client_at(site), 1, **HALF)
    shutil.copy(site / "ledger.json", site / "backup")
    for number in (2, 3):
        fit(client_at(site), number, **HALF)
    before = fedmental.spent(site)["spent"]

    mishap(site)
    with pytest.raises(Refused, match="its ledger"):
        fit(client_at(site), 4, **HALF)
    with pytest.raises(InputError, match="--recover"):
        fedmental.join(site)

    assert fedmental.spent(site, recover=True)["spent"] == pytest.approx(before)
    fit(client_at(site), 4, **HALF)
    with pytest.raises(Refused, match="past the policy's 1"):
        fit(client_at(site), 5, **HALF)


def test_an_older_folder_without_its_ledger_has_spent_its_whole_cap(tmp_path):
    site = write_site(tmp_path / "north", epsilon=2)
    write_csv(site / "runs" / "first" / "joint" / "ledger.json", [])
    with pytest.raises(InputError, match="is missing"):
        fedmental.spent(site)
    assert fedmental.spent(site, recover=True)["left"] == 0


def test_no_changed_byte_lowers_what_was_spent(tmp_path):
    site = write_site(tmp_path / "north", epsilon=1)
    fit(client_at(site), **LOCAL)
    whole, expected = (site / "ledger.json").read_bytes(), fedmental.spent(site)

    @given(st.integers(0, len(whole) - 1), st.integers(0, 7))
    def check(at, bit):
        damaged = bytearray(whole)
        damaged[at] ^= 1 << bit
        (site / "ledger.json").write_bytes(damaged)
        try:
            found = fedmental.spent(site)
        except InputError as error:
            found = "ledger.json" in str(error) and expected
        assert found == expected

    check()


@pytest.mark.parametrize("colluding", [0, 1])
def test_cap_and_card_hold_against_the_coordinator_with_one_site(colluding, tmp_path):
    folders = three_sites(tmp_path, epsilon=2)
    options = DISTRIBUTED | {"aggregation.colluding_nodes": colluding}
    privacy = Sites(folders).run("posts/dp", options, tmp_path / "run")["privacy"]

    assert privacy["honest_nodes"] == 2
    assert privacy["epsilon"] == pytest.approx(1.0 if colluding else 1.25, abs=0.01)
    assert fedmental.spent(folders[0])["spent"] == pytest.approx(privacy["epsilon"], abs=0.01)
    export = fedmental.export(tmp_path / "run", out=tmp_path / "export")
    ledger = json.loads((export / "ledger.json").read_text())["privacy"]
    releases = Ledger([SkellamRelease(**one) for one in ledger["releases"]])
    assert releases.epsilon(1e-5) == pytest.approx(privacy["epsilon"])
    statement = fedmental.statement("posts/dp", options)
    assert ("any one other site" if colluding else "is about 1.25") in statement


def test_a_respelt_id_has_the_same_budget(tmp_path):
    def rows(spell):
        return [["user", "text", "label"], *([spell(n), "words", CSSRS[n % 5]] for n in range(60))]

    site = write_site(tmp_path / "north", rows(str), epsilon=1)
    fit(client_at(site), **LOCAL)
    write_site(site, rows(lambda n: f"{n:03}" if n else "0"), epsilon=1)
    with pytest.raises(Refused, match="past the policy's 1"):
        fit(client_at(site), 2, users=tuple(range(10, 30)), **LOCAL)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("moment", ["before its state is stored", "before its reply is sent"])
@pytest.mark.parametrize("stage", Stage.all())
def test_a_site_that_is_killed_in_a_secure_sum_goes_on(stage, moment, tmp_path, monkeypatch):
    folders = three_sites(tmp_path, epsilon=1)
    kills = []

    def kill(*_):
        raise Killed

    def restarting(folder, app, message, context):
        asked = message.content.config_records.get(RECORD_KEY_CONFIGS, {}).get(Key.STAGE)
        if (folder.name, asked, message.metadata.group_id) == ("a", stage, "2"):
            with monkeypatch.context() as patch, suppress(Killed):
                if moment == "before its state is stored":
                    patch.setattr(rejoining, "replacing", kill)
                rejoining.answer_once(folder, app, copy.deepcopy(message), context)
            kills.append(stage)
            context.state.clear()
        return rejoining.answer_once(folder, app, message, context)

    monkeypatch.setattr(joining, "answer_once", restarting)
    result = Sites(folders).run("posts/dp", DISTRIBUTED, tmp_path / "run")

    assert kills == [stage]
    assert result["steps"]["done"] == 3
    assert charges(folders[0]) == charges(folders[1])
    assert not (folders[0] / ".secure-sum").exists()
