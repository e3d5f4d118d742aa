"""What a coordinator's `result.json` says of data that it never saw."""

import hashlib
from typing import Any


def site_data_record(names: list[str], fingerprint: str, noised: bool = False) -> dict[str, Any]:
    warnings = ["Sites added noise to their counts, so the scores are estimates."] if noised else []
    return {
        "synthetic": False,
        "sources": sorted(names),
        "checksum": hashlib.sha256(fingerprint.encode()).hexdigest(),
        "dropped": {},
        "warnings": warnings,
    }
