"""What a config sends to whom, and whom it therefore trusts, in plain words."""

from fedmental.config.settings import Config
from fedmental.privacy.mechanism import mechanism_of
from fedmental.tools.exports.minimal_config import own_classes

_SIMULATED = (
    "`fedmental run` simulates the sites, with all the data in one place. `fedmental coordinate` "
    "runs it across institutions, as follows."
)


def what_leaves(config: Config) -> list[str]:
    """List what each site sends, and to whom."""
    if config.setting == "federated":
        points = _federated(config)
    elif config.setting == "split":
        points = _split(config)
    elif mechanism_of(config).draws_respondents:
        points = [
            "Synthetic respondents, in place of the training people. The true answers of "
            "validation and test people go to the machine that runs the model."
        ]
    else:
        points = [
            "Everything: the data is pooled. Every site's records, with their text, ids and "
            "labels, go to the one machine that runs the model."
        ]
    if config.prompts.shots:
        points.append(f"The {_answers(config)} of training are put into prompts, as examples.")
    return points + _other_connections(config)


def _answers(config: Config) -> str:
    """What training reads."""
    return f"{mechanism_of(config).trained_on} answers"


def _federated(config: Config) -> list[str]:
    points = [_SIMULATED]
    points.append("Posts, answers and each person's label stay at their site.")
    sent = _update(config)
    if config.is_masked:
        points.append(
            f"Each round, a site sends {sent}, masked by secure aggregation. The server can read "
            "only the total over sites."
        )
    else:
        points.append(f"Each round, a site sends {sent}. The server can read it.")
    if config.privacy.epsilon is None or (
        mechanism_of(config).noises_updates and config.privacy.trust == "central"
    ):
        points.append("A site sends sums without noise only if its policy sets `exact_sums`.")
    points.append("The server sends the current model to every site that takes part.")
    told = "its number of people or samples, and its labels' names or its survey's schema"
    if config.privacy.epsilon is None:
        told += ". Unless its policy forbids it, it may also tell its training loss"
        if not config.is_masked:
            told += " and how many people each class has"
    elif not mechanism_of(config).noises_updates:
        told += f". It may also tell its training loss on the {_answers(config)}"
    elif config.privacy.trust == "central":
        told += ". It may also send counts of each class, to which the server adds noise"
    points.append(f"A site tells {told}.")
    points.append(
        "A site sends counts of right and wrong answers for its validation and test people. "
        "They have noise of their own, unless its policy sets `exact_evaluation`."
    )
    return points


def _update(config: Config) -> str:
    privacy = config.privacy
    if config.task == "surveys" and not mechanism_of(config).noises_updates:
        return f"its update to the model, learnt from {_answers(config)}"
    if privacy.epsilon is None:
        return "the sum of its people's updates to the model, with no noise"
    noise = {
        "central": "with no noise yet",
        "distributed": "with its share of the noise",
        "local": "each with noise of its own",
    }
    return f"the sum of its people's size-limited updates, {noise[privacy.trust]}"


def _split(config: Config) -> list[str]:
    points = [
        _SIMULATED,
        "For each sample, a site sends activations: a vector for each token of its prompt. The "
        f"prompt can be read back from them. In training it holds {_answers(config)}.",
    ]
    if config.split.labels == "server":
        points.append("The site also sends each training sample's label, which the server reads.")
    else:
        points.append(
            "The site keeps the labels and sends gradients, from which the server can work them "
            "out."
        )
    if config.split.clip_norm is not None:
        done = "clipped and noised" if config.split.noise_ratio else "clipped"
        points.append(f"Activations are {done}. This is a heuristic, which guarantees nothing.")
    return [
        *points,
        "Each round, a site sends its part of the model to be averaged. It also tells its number "
        "of samples.",
        "Where validation and test people are scored, the activations of their true answers are "
        "sent, and so are the site's scores. A site allows this with `exact_evaluation`.",
    ]


def _other_connections(config: Config) -> list[str]:
    points = []
    if config.federation.ray_address:
        points.append("The simulation runs on a Ray cluster, whose machines read the data.")
    if config.wandb.mode == "online":
        points.append("Weights & Biases, an outside service, gets exact scores and the options.")
    elif config.wandb.mode is None:
        points.append(
            "Weights & Biases gets nothing, unless WANDB_MODE is `online`. It then gets exact "
            "scores and the options."
        )
    if config.features.encoder or config.prompts.model:
        points.append("A pretrained model may be downloaded from Hugging Face, which gets no data.")
    return points


def who_is_trusted(config: Config) -> list[str]:
    """List who must be trusted, and with what."""
    points = ["Whoever holds a person's records, and whoever runs a simulation, sees all of them."]
    if mechanism_of(config).draws_respondents:
        points.append(
            "Respondents trust the site that holds their survey to add the noise. The server need "
            "not be trusted with the training people's data."
        )
    elif config.setting in ("centralized", "prompted"):
        points.append("The one party that runs the model is trusted with everybody's data.")
    elif config.privacy.epsilon is None and config.is_masked:
        points.append("The server and the sites are trusted with each round's exact total.")
    elif config.privacy.epsilon is None:
        points.append(
            "The server is trusted with all that it is sent, and the sites with the model."
        )
    elif not mechanism_of(config).noises_updates or config.privacy.trust == "local":
        points.append(
            "Trust is local: the site adds the noise for each person, so the server need not be "
            "trusted with the training people's data."
        )
    elif config.privacy.trust == "central":
        points.append(
            "Trust is central: the server sees each site's sum before noise. It is trusted to "
            "add the noise, and to keep secret those sums and who took part in each round."
        )
    else:
        points.append(
            "Trust is distributed: each node adds a share of the noise. There is enough if at "
            f"most {100 * config.aggregation.dropout_share:g}% of the nodes drop out of a round, "
            f"and at most {config.aggregation.colluding_nodes} tell the server their noise."
        )
    if config.is_masked:
        points.append(
            "The server is trusted to follow the protocol of secure aggregation. One that "
            "invented sites or swapped their keys could unmask a site."
        )
    if _runs_own_code(config):
        points.append(
            "The config names code of your own or a third party's. This page assumes that it "
            "sends and stores nothing more."
        )
    return points


def _runs_own_code(config: Config) -> bool:
    trainer = config.trainer
    plugins = [config.data.reader, config.federation.client_rule, trainer.callbacks, trainer.logger]
    own_strategy = not config.strategy.class_path.startswith("strategies.")
    return any(plugins) or own_strategy or bool(own_classes(config))
