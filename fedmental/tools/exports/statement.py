"""`fedmental statement`: what a config would protect, for an ethics application."""

from pathlib import Path

from fedmental.config.parsing import Overrides, load_config
from fedmental.config.settings import Config, PathLike
from fedmental.errors import InputError
from fedmental.privacy.caveats import SEEDED
from fedmental.privacy.mechanism import mechanism_of
from fedmental.privacy.public import PublicFacts
from fedmental.system.writing import write_files
from fedmental.tools.exports.data_flows import what_leaves, who_is_trusted
from fedmental.tools.exports.minimal_config import drops_duplicates
from fedmental.tools.exports.wording import as_text, not_covered, section
from strategies.distributed import with_less_noise


def statement(config: PathLike, overrides: Overrides = (), *, out: PathLike | None = None) -> str:
    """A page of Markdown. It reads no data and downloads nothing.

    `overrides` are those of `run`. `out` is a file to write, which must not exist.
    """
    if out is not None and Path(out).exists():
        raise InputError(f"{out}: already exists, and is never overwritten. Change --out.")
    settings = load_config(config, overrides)
    if settings.sites.model == "alone":
        raise InputError(
            "--sites.model is alone, so nothing leaves a site. Give joint or personal."
        )
    parts = [
        f"# Data protection statement: {as_text(settings.name)}\n",
        "This page describes what the software does under one config. It was written without "
        "reading any data. Consent, lawful basis, access and retention are yours to add.\n",
        section("What leaves each site", what_leaves(settings)),
        section("Who is trusted", who_is_trusted(settings)),
        section("The guarantee", _guarantee(settings)),
        section("What is stored", _stored(settings)),
        section("What is not covered", _not_covered(settings)),
    ]
    page = "\n".join(parts)
    if out is not None:
        write_files({Path(out): page.encode()})
    return page


def _guarantee(config: Config) -> list[str]:
    privacy = config.privacy
    if privacy.epsilon is None:
        return mechanism_of(config).describe()
    points = []
    if privacy.is_simulated:
        points.append(f"**{SEEDED}** `fedmental export` refuses such a run.")
    caveats = mechanism_of(config).caveats()
    if drops_duplicates(config):
        caveats.append(
            "This epsilon holds only if the partition is public: people who answer alike displace "
            "each other. Give --data.duplicates keep."
        )
    points += [f"**{caveat}** `fedmental export` refuses such a run." for caveat in caveats]
    if mechanism_of(config).is_users_own:
        points.append(
            f"**The mechanism is {as_text(privacy.mechanism)}, which is not FedMental's. What "
            "follows is that class's own claim, and nothing here has checked it.** `fedmental "
            "export` refuses such a run."
        )
    facts = PublicFacts.of_config(config)
    if facts.undeclared:
        points.append(
            "**As configured, `fedmental export` refuses the run, unless the data is a corpus or "
            "survey that FedMental knows.** " + " ".join(facts.reasons)
        )
    points += mechanism_of(config).describe()
    if privacy.is_secret:
        points.append("The noise is secret: it comes from the operating system, and not the seed.")
    if facts.unit == "respondent" and not config.data.schema:
        points.append("If the survey has no id column, the unit is one row, and not one person.")
    return [*points, *_against_another_site(config), *_over_all_folds(config)]


def _against_another_site(config: Config) -> list[str]:
    """Say what holds against a site, which sees each round's model and knows its own noise."""
    privacy = config.privacy
    if privacy.trust != "distributed":
        return []
    if config.aggregation.colluding_nodes:
        return ["This epsilon holds against the server together with any one other site."]
    larger = with_less_noise(privacy.epsilon or 0, privacy.delta, 2 / 3)
    return [
        "**This epsilon does not hold against a site, which knows its own share of the noise.** "
        f"With three sites, epsilon against the server and one of them is about {larger:.3g}. Give "
        "--aggregation.colluding_nodes 1."
    ]


def _over_all_folds(config: Config) -> list[str]:
    folds = config.data.folds
    if not folds:
        return []
    most = (folds - 1) * (config.privacy.epsilon or 0)
    return [
        f"In {folds} folds, a person is trained on in up to {folds - 1}, and so spends an epsilon "
        f"of at most {most:.3g} in all for each seed. That is the plain sum. A sweep works out the "
        "total from its runs' ledgers, and it is usually smaller."
    ]


def _stored(config: Config) -> list[str]:
    points = [
        "The run folder holds the config with its paths, the model, scores, and checkpoints while "
        "training lasts. It holds no post or survey text, but it is confidential. It is not "
        "encrypted, and only its owner's account can enter it.",
        "After `fedmental run`, it also holds each test person's label and prediction under a "
        "pseudonym, exact counts of each class, a checksum of the data, and any threshold and "
        "calibration. It holds salted hashes of each person's id and posts or answers, so that "
        "`evaluate` can leave out those who trained. Whoever has the folder can test a guess "
        "against them, and so work out the answers to a short survey.",
    ]
    if mechanism_of(config).replaces_answers and not mechanism_of(config).draws_respondents:
        points.append("It may hold the randomised answers too, which epsilon covers.")
    if config.task == "posts":
        points.append(
            "A cache on each machine that reads posts may hold their cleaned text, n-grams and "
            "embeddings, readable by its owner alone. Delete it when you delete the data."
        )
    if mechanism_of(config).draws_respondents:
        points.append("The run folder also holds the synthetic respondents, which epsilon covers.")
    if config.setting in ("federated", "split"):
        points.append(
            "Across institutions, each site keeps its own file, its keys, a ledger of what its "
            "people have spent, and any state that the method keeps for a person. The coordinator "
            "stores no person's prediction."
        )
    points.append(
        "`fedmental export` writes a folder to hand on: the model, its classes, markers or "
        "schemas, the ledger and a card. It holds no score, and no count but the number of people. "
        "It stops if that would have no guarantee, unless it is given `--no-guarantee`."
    )
    return points


def _not_covered(config: Config) -> list[str]:
    points = ["Everybody's data, as far as a mathematical guarantee goes."]
    if config.privacy.epsilon is not None:
        points = not_covered(config)
    return [
        *points,
        "The rest of the run folder, the cache, and any report, audit or explanation.",
        "Anybody who can read the files, or who breaks into a machine that holds them.",
        "Harm from wrong answers. The model is for research, and not for diagnosis.",
    ]
