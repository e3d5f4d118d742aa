"""What a coordinator learns of data that it never sees, and says of it in `result.json`."""

import hashlib
from typing import Any

# A site's property, and what a request says if some site lacks it.
REPORTS_LOSS = "reports_loss"
WITHHOLD_LOSS = "withhold_loss"


def site_data_record(names: list[str], fingerprint: str, noised: bool = False) -> dict[str, Any]:
    warnings = ["Sites added noise to their counts, so the scores are estimates."] if noised else []
    return {
        "synthetic": False,
        "sources": sorted(names),
        "checksum": hashlib.sha256(fingerprint.encode()).hexdigest(),
        "dropped": {},
        "warnings": warnings,
    }
