"""`fedmental deploy`: certificates, keys and start commands for a coordinator and its sites."""

import datetime
import hashlib
import ipaddress
import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from fedmental.config.settings import PathLike
from fedmental.errors import InputError
from fedmental.runs.folder import check_unused, read_json, write_json
from fedmental.system.writing import staged

COORDINATOR, ROSTER, POLICY, AUTHORITY = "coordinator", "sites.json", "site.yaml", "authority.pem"
CERTIFICATE, SERVER_KEY, NODE_KEY, TOKEN = "server.pem", "server.key", "node.key", "token"
_DAYS = 825

_POLICY = """\
# This site's own rules, which hold whatever the coordinator asks. See docs/how-to/deployment.md.
format: 1
name: {name}
coordinator: {host}:{port}
data: {{path: data.csv}}    # Also any column, sheet, encoding, schema or reader option of --data.*
epsilon: null              # The most that one person may spend, over all runs
neighbours: zero-out       # What that epsilon compares: zero-out, or the stricter replace
fewest_people: null        # The fewest of this site's people in any sum
honest_nodes: null         # Require secure aggregation, and count on this many nodes' noise
exact_sums: false          # True, with no cap, waives everybody's privacy: sums leave with no noise
exact_evaluation: false    # True waives privacy for validation and test people
withdrawn: []              # Ids of people who withdrew consent
already_removed: []        # Those of them who are no longer in the data
labels: []                 # For posts, every label that the file may hold
spellings: {{}}              # This site's labels, each with the study's word for it
"""


def deploy(sites: Sequence[str], out: PathLike, host: str = "127.0.0.1", port: int = 9092) -> Path:
    """Writes a folder for the coordinator and one for each site. Sites reach it at `host`."""
    fit = all(re.fullmatch(r"[a-z][a-z0-9-]{0,39}", name) for name in sites)
    if not (fit and sites and len({*sites, COORDINATOR}) > len(sites)):
        raise InputError("Sites need different names, of small letters, digits and hyphens.")
    if not (re.fullmatch(r"[A-Za-z0-9.-]{1,253}", host) and 0 < port < 2**16):
        raise InputError("--host must be a name or an IPv4 address, and --port 1 to 65535.")
    check_unused(out)
    with staged(Path(out)) as folder:
        _write_credentials(folder, sites, host, port)
    return Path(out).absolute()


def _write_credentials(folder: Path, sites: Sequence[str], host: str, port: int) -> None:
    # The authority's key is thrown away, so nobody can issue a second certificate.
    signer, key = (ec.generate_private_key(ec.SECP384R1()) for _ in range(2))
    authority = _certificate("FedMental authority", signer, signer, None)
    roster = {}
    for name in sites:
        node, token = ec.generate_private_key(ec.SECP384R1()), secrets.token_hex(32)
        public = node.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
        roster[name] = {"public_key": public.decode(), "token_sha256": token_digest(token)}
        files = {
            POLICY: _POLICY.format(name=name, host=host, port=port).encode(),
            NODE_KEY: node.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()),
            TOKEN: token.encode(),
        }
        _write(folder / name, "join", files | {AUTHORITY: authority})
    files = {
        CERTIFICATE: _certificate("FedMental coordinator", key, signer, host),
        SERVER_KEY: key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    }
    _write(folder / COORDINATOR, "coordinate", files | {AUTHORITY: authority})
    write_json(folder / COORDINATOR / ROSTER, {"format": 1, "port": port, "sites": roster})


def token_digest(token: str) -> str:
    """Hash a site's token. The coordinator stores only this."""
    return hashlib.sha256(token.encode()).hexdigest()


def read_roster(folder: Path) -> dict[str, Any]:
    """Read the coordinator's list of sites and their public keys."""
    if not (folder / ROSTER).is_file():
        raise InputError(f"{folder}: has no {ROSTER}. Give the coordinator's folder from `deploy`.")
    return read_json(folder / ROSTER)


def _write(folder: Path, command: str, files: dict[str, bytes]) -> None:
    folder.mkdir(mode=0o700)
    start = f'#!/bin/sh\nexec fedmental {command} "$(dirname "$0")" "$@"\n'
    for name, content in (files | {"start.sh": start.encode()}).items():
        (folder / name).touch(mode=0o700 if name == "start.sh" else 0o600)
        (folder / name).write_bytes(content)


def _certificate(name: str, key: Any, signer: Any, host: str | None) -> bytes:
    """With no host, the authority's own."""
    start = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=1)
    is_authority = host is None
    usage = [not is_authority, False, False, False, False, is_authority, False, False, False]
    builder = (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
        .issuer_name(x509.Name.from_rfc4514_string("CN=FedMental authority"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(start + datetime.timedelta(days=_DAYS))
        .add_extension(x509.BasicConstraints(is_authority, None), True)
        .add_extension(x509.KeyUsage(*usage), True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False
        )
    )
    if host:
        names = [
            x509.IPAddress(ipaddress.ip_address(one))
            if re.fullmatch(r"\d+(\.\d+){3}", one)
            else x509.DNSName(one)
            for one in {host, "127.0.0.1", "localhost"}
        ]
        builder = builder.add_extension(x509.SubjectAlternativeName(names), False)
    return builder.sign(signer, hashes.SHA384()).public_bytes(Encoding.PEM)
