"""`Remote`: an A2A agent's address, key and rate limit."""

from dataclasses import KW_ONLY, dataclass

from fanflow.calls.rate_limits import Limit, check_limit
from fanflow.errors import FlowError
from fanflow.keys import check_key_env
from fanflow.urls import display_address


@dataclass(frozen=True)
class Remote:
    """An agent's URL, `demo:` name or registry id, with the variable that holds its key.

    The key is sent as the agent's card asks, or else as a bearer token.
    """

    ref: str
    _: KW_ONLY
    key_env: str | None = None
    limit: Limit | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.ref, str) and self.ref.strip()):
            message = "a Remote needs a URL, a demo: name or a registry id"
            raise FlowError(message, code="BAD_SETTING", hint="pass one as its first argument")
        check_key_env(self.key_env)
        check_limit(self.limit)

    def __repr__(self) -> str:
        return f"Remote({display_address(self.ref)!r}, key_env={self.key_env!r})"


def reference_of(agent: str | Remote) -> str:
    """Return an agent's URL, `demo:` name or registry id."""
    return (agent.ref if isinstance(agent, Remote) else agent).strip()
