"""Spare the suite what libraries work out again in every run. No result changes.

Nothing of FedMental's own is replaced, and processes that a test starts take no shortcut.
"""

import os
import sys
from functools import cache, lru_cache

from Crypto.Protocol.SecretSharing import _Element
from flwr.supercore.primitives.asymmetric import bytes_to_private_key
from jsonargparse._subcommands import find_action_and_subcommand
from lightning.fabric.utilities import registry
from opacus.accountants.analysis import rdp


def take_shortcuts(patch):
    patch.setattr(os, "fsync", lambda _: None)  # No test cuts the power.
    patch.setattr(registry, "entry_points", cache(registry.entry_points))
    patch.setattr(rdp, "_compute_rdp", cache(rdp._compute_rdp))
    patch.setattr(_Element, "__mul__", field_product)
    _replace(patch, "flwr", bytes_to_private_key, lru_cache(maxsize=256)(bytes_to_private_key))
    _replace(patch, "jsonargparse", find_action_and_subcommand, _remembered_action)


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


def _remembered_action(parser, dest, exclude=None):
    """Find a parser's option. jsonargparse goes through them all, thousands of times a config."""
    found = vars(parser).setdefault("_found_actions", {})
    key = dest, exclude, len(parser._actions)
    if key not in found or getattr(parser, "_subcommands_action", None):
        found[key] = find_action_and_subcommand(parser, dest, exclude)
    return found[key]
