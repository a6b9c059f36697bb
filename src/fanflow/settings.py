"""Settings, read from the environment and `.env`."""

import os
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from dotenv import load_dotenv
from dotenv.parser import parse_stream
from pydantic import Field, PositiveInt, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from fanflow.errors import FlowError
from fanflow.log import log
from fanflow.urls import WILDCARD_HOSTS, is_http_url

ENV_FILE = Path(".env")


class Settings(BaseSettings):
    """A flow's settings. Each field is read from `FLOW_<FIELD>`. Subclass it to add your own."""

    model_config = SettingsConfigDict(
        env_prefix="FLOW_",
        env_file=ENV_FILE,
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        frozen=True,
        str_strip_whitespace=True,
        allow_inf_nan=False,
    )

    registry_host: str | None = None
    registry_path: str = "/a2a/{id}"
    registry_url_field: str = Field(default="endpointUrl", min_length=1)
    registry_token: str | None = Field(default=None, repr=False)
    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    public_url: str | None = None
    api_keys: Annotated[tuple[str, ...], NoDecode] = Field(default=(), repr=False)
    allow_anonymous: bool = False
    database_url: str = Field(default="sqlite:///.flow/flow.db", repr=False)
    stored_as: str | None = None
    temporal_address: str | None = None
    max_body_bytes: PositiveInt = 10 * 1024 * 1024
    max_runs: PositiveInt = 256
    max_cost: float | None = Field(default=None, ge=0)
    max_nesting: PositiveInt = 3
    retention_days: float | None = Field(default=None, gt=0)
    drain_seconds: float = Field(default=8, ge=0, le=24 * 60 * 60)

    def __init__(self, **values: Any) -> None:
        _check_env_file(ENV_FILE)
        try:
            super().__init__(**values)
        except ValidationError as error:
            # Pydantic's own text repeats the value, which may be a secret.
            reasons = "; ".join(
                "".join(f"FLOW_{str(name).upper()}: " for name in each["loc"][:1])
                + each["msg"].removeprefix("Value error, ")
                for each in error.errors()
            )
            raise _bad_setting(reasons, "correct it in .env or in the environment") from None

    @field_validator("registry_host")
    @classmethod
    def _url_or_file(cls, host: str | None) -> str | None:
        if host and "://" in host and not is_http_url(host, allow_spaces=False):
            raise ValueError("give an http(s) URL, or the path of a YAML file")
        return host

    @field_validator("registry_path")
    @classmethod
    def _has_id_placeholder(cls, path: str) -> str:
        if "{id}" not in path:
            raise ValueError("put {id} where the agent's id goes, as in /a2a/{id}")
        return path

    @field_validator("registry_token")
    @classmethod
    def _valid_in_header(cls, token: str | None) -> str | None:
        if token and not (token.isascii() and token.isprintable()):
            raise ValueError("it has a character that HTTP does not allow")
        return token

    @field_validator("host")
    @classmethod
    def _bare_host(cls, host: str) -> str:
        if not re.fullmatch(r"[\w.-]+|\[?[\da-fA-F]*(:[\w.%]*){2,}\]?", host):
            raise ValueError("give a name or an address alone, such as 127.0.0.1")
        return host.strip("[]")

    @field_validator("public_url")
    @classmethod
    def _reachable_url(cls, url: str | None) -> str | None:
        if url and (
            not is_http_url(url, allow_spaces=False) or urlsplit(url).hostname in WILDCARD_HOSTS
        ):
            raise ValueError("give the http(s) URL at which callers reach this flow")
        if url and "@" in urlsplit(url).netloc:
            raise ValueError("leave out the login, as the card shows this URL to anyone")
        return url

    @field_validator("api_keys", mode="before")
    @classmethod
    def _split_keys(cls, given: object) -> object:
        if not isinstance(given, str):
            return given
        keys = [key.strip() for key in given.split(",") if key.strip()]
        # Other characters are probably a mistake, which would leave the wrong keys in force.
        if not keys or not all(re.fullmatch(r"(?!#)[!#-&(-:<-Z^-~]+", key) for key in keys):
            raise ValueError(
                "give keys with commas between them, in ASCII, "
                "with no spaces, semicolons, brackets or quotes"
            )
        return keys

    @field_validator("database_url")
    @classmethod
    def _known_database(cls, url: str) -> str:
        """Normalize the URL, accepting the spellings of SQLAlchemy and of hosting services."""
        url = re.sub(r"(?i)^postgres(ql)?(\+\w+)?://", "postgresql://", url)
        url = re.sub(r"(?i)^sqlite(\+\w+)?://", "sqlite://", url)
        if url.lower() in ("memory", "sqlite:///:memory:"):
            return "memory"
        if not re.fullmatch(r"sqlite:///[^?]+|postgresql://.*", url):
            raise ValueError("give sqlite:///PATH, postgresql://USER:PASSWORD@HOST/NAME or memory")
        return url

    @field_validator("temporal_address")
    @classmethod
    def _has_shared_database(cls, address: str | None, info: ValidationInfo) -> str | None:
        if address and not re.fullmatch(r"([\w.-]+|\[[\w:.]+\]):[0-9]{1,5}", address):
            raise ValueError("give HOST:PORT, such as localhost:7233")
        if address and not info.data.get("database_url", "postgresql").startswith("postgresql"):
            raise ValueError("workers share runs through PostgreSQL, so set FLOW_DATABASE_URL too")
        return address


def load_settings() -> Settings:
    """Return the settings, and load `.env` into the environment, where providers look for keys."""
    settings = Settings()  # This also checks the file.
    load_dotenv(ENV_FILE, encoding="utf-8-sig")
    return settings


def load_env(path: str | os.PathLike[str]) -> None:
    """Load a `.env` file into the environment, if it exists. Variables that are set are kept."""
    try:
        _check_env_file(Path(path))
    except FlowError as error:  # This runs during an import, where raising would show a traceback.
        log.warning("%s is not in force: %s; %s", error.at, error, error.hint)
    else:
        load_dotenv(path, encoding="utf-8-sig")


def misspelt_settings() -> list[str]:
    """Return a warning for each FLOW_ variable that looks like a misspelt setting.

    It is not an error, since a subclass of Settings may have a field of that name.
    """
    known = [name.upper() for name in Settings.model_fields]
    given = {name.upper()[5:] for name in os.environ if name.upper().startswith("FLOW_")}
    return [
        f"FLOW_{name} is not a setting; did you mean FLOW_{near}?"
        for name in sorted(given - set(known))
        for near in get_close_matches(name, known, n=1, cutoff=0.8)
    ]


def _check_env_file(path: Path) -> None:
    """Raise if a line cannot be parsed. dotenv would skip it, and it may be the one with keys."""
    if not path.is_file():
        return
    try:
        with path.open(encoding="utf-8-sig") as file:
            statements = list(parse_stream(file))
    except UnicodeDecodeError:
        raise _bad_setting("the file is not UTF-8", "save it as UTF-8", str(path)) from None
    except OSError as error:
        raise _bad_setting(
            f"the file cannot be read: {error.strerror}", "check its permissions", str(path)
        ) from None
    for each in statements:
        text, line = each.original
        if each.error or (each.key and each.value is None and each.key.startswith("FLOW_")):
            line += text.removesuffix(text.lstrip()).count("\n")
            name = re.search(r"FLOW_[A-Z_]+", text)
            message = f"the line for {name[0]}" if name else "a line"
            hint = "write NAME=value, and close any quotes"
            raise _bad_setting(f"{message} cannot be read", hint, f"{path}:{line}")


def _bad_setting(message: str, hint: str, at: str | None = None) -> FlowError:
    return FlowError(message, code="BAD_SETTING", hint=hint, at=at)
