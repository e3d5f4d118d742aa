"""Who is calling a coordinator, and whether it runs the same FedMental."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from fedmental.tools.deployment.credentials import token_digest
from fedmental.tools.deployment.protocol import VERSION, VERSION_HEADER

_STRANGER = "does not know this site. Check that both folders are of one `deploy`."


class Gate:
    """`turned_away` has each site that called with another version, and why."""

    def __init__(self, roster: dict[str, Any]) -> None:
        self._names = {site["token_sha256"]: name for name, site in roster["sites"].items()}
        self.turned_away: dict[str, str] = {}

    def admit(self, request: Request) -> str | Response:
        """The site's name, or else the refusal to send it."""
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        name = self._names.get(token_digest(token))
        if name is None:
            return Response(_STRANGER, 401)
        fault = version_fault(name, request.headers.get(VERSION_HEADER, "an earlier FedMental"))
        if fault:
            self.turned_away[name] = fault
            return Response(fault, 401)
        self.turned_away.pop(name, None)
        return name


def version_fault(site: str, version: str) -> str:
    """Return the message for a site on another version, or an empty string."""
    if version == VERSION:
        return ""
    return (
        f"The site {site} runs {version[:60]}, and the coordinator {VERSION}. Install the same "
        "at both: their folders stay as they are."
    )


def too_late(sites: list[str]) -> str:
    """Return the message for sites that did not join."""
    return f"{', '.join(sites)} did not join in time. Start each, or raise --timeout."
