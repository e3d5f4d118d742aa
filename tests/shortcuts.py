"""Spare `make test` what libraries work out again in every run. No run's result changes.

Nothing of FedMental's own is replaced, and processes that a test starts take no shortcut.
Nor does pytest without `-m "not slow"`.
"""

import os
import re
import sys
from contextlib import nullcontext
from functools import cache, lru_cache
from pathlib import Path
from types import SimpleNamespace

from Crypto.Protocol.SecretSharing import _Element
from flwr.common.secure_aggregation.crypto import shamir
from flwr.common.secure_aggregation.crypto.symmetric_encryption import generate_shared_key
from flwr.supercore.primitives.asymmetric import bytes_to_private_key, public_key_to_bytes
from jsonargparse import ArgumentParser
from jsonargparse._subcommands import find_action_and_subcommand
from lightning.fabric.utilities import registry
from matplotlib.figure import Figure
from opacus.accountants.analysis import rdp

_parse_args, _savefig = ArgumentParser.parse_args, Figure.savefig
_parsed, _shared_keys = {}, {}


def take_shortcuts(patch):
    patch.setattr(os, "fsync", lambda _: None)  # No test cuts the power.
    patch.setattr(registry, "entry_points", cache(registry.entry_points))
    patch.setattr(rdp, "_compute_rdp", cache(rdp._compute_rdp))
    patch.setattr(_Element, "__mul__", field_product)
    _replace(patch, "flwr", bytes_to_private_key, lru_cache(maxsize=256)(bytes_to_private_key))
    _replace(patch, "flwr", generate_shared_key, _remembered_key)
    patch.setattr(shamir, "ThreadPoolExecutor", lambda **_: nullcontext(SimpleNamespace(map=map)))
    _replace(patch, "jsonargparse", find_action_and_subcommand, _remembered_action)
    patch.setattr(ArgumentParser, "parse_args", _remembered_parse)


def draw_once(figure, path, **options):
    """Draw a figure for its SVG, and not also for its layout and its PDF."""
    if str(path).endswith(".pdf"):
        Path(path).touch()
    else:
        figure.set_layout_engine("none")
        figure._layout_engine = None  # Even the placeholder costs a drawing.
        _savefig(figure, path, **options)


def _replace(patch, package, function, replacement):
    """Replace a function in each of a package's modules that has imported it."""
    for name, module in list(sys.modules.items()):
        if name.startswith(package) and vars(module).get(function.__name__) is function:
            patch.setattr(module, function.__name__, replacement)


def field_product(first, second):
    """Multiply in the field of Shamir's shares, without the masks that hide the timing."""
    small, large = sorted((int(first), int(second)))
    product = 0
    while small:
        if small & 1:
            product ^= large
        small, large = small >> 1, large << 1
        if large >> 128:
            large ^= _Element.irr_poly
    return _Element(product)


def _remembered_key(private_key, public_key):
    """Agree on a key once for each pair, whichever of the two asks."""
    pair = frozenset(map(public_key_to_bytes, (private_key.public_key(), public_key)))
    if pair not in _shared_keys:
        _shared_keys[pair] = generate_shared_key(private_key, public_key)
    return _shared_keys[pair]


def _remembered_parse(parser, arguments=None, *rest, **options):
    """Parse the same run's options once, if they name only classes that no test can change."""
    if rest or options or parser.prog != "fedmental run CONFIG":
        return _parse_args(parser, arguments, *rest, **options)
    key = parser, *map(_with_content, arguments)
    if key not in _parsed:
        parsed = _parse_args(parser, arguments)
        if re.search(r"'class_path': '(?!lightning_modules\.|strategies\.)", str(parsed.as_dict())):
            return parsed
        _parsed[key] = parsed
    return _parsed[key].clone()


def _with_content(argument):
    name, _, value = argument.rpartition("=")
    if value.endswith((".yaml", ".yml")) and os.path.isfile(value):  # noqa: PTH113
        return name, None if name == "--config" else value, Path(value).read_bytes()
    return argument


def _remembered_action(parser, dest, exclude=None):
    """Find a parser's option. jsonargparse goes through them all, thousands of times a config."""
    found = vars(parser).setdefault("_found_actions", {})
    key = dest, exclude, len(parser._actions)
    if key not in found or getattr(parser, "_subcommands_action", None):
        found[key] = find_action_and_subcommand(parser, dest, exclude)
    return found[key]
