"""Settings, read from the environment and `.env`."""

from typing import Annotated, Any

from pydantic import Field, PositiveFloat, PositiveInt, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from fanflow.errors import FlowError


class Settings(BaseSettings):
    """Each field is read from `FLOW_<FIELD>`. Subclass it to add your own."""

    model_config = SettingsConfigDict(
        env_prefix="FLOW_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        frozen=True,
    )

    registry_host: str | None = None
    registry_path: str = "/a2a/{id}"
    registry_url_field: str = "endpointUrl"
    registry_token: str | None = Field(default=None, repr=False)
    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    public_url: str | None = None
    api_keys: Annotated[tuple[str, ...], NoDecode] = Field(default=(), repr=False)
    database_url: str = Field(default="sqlite:///.flow/flow.db", repr=False)
    temporal_address: str | None = None
    max_body_bytes: PositiveInt = 10 * 1024 * 1024
    max_runs: PositiveInt = 256
    retention_days: PositiveFloat | None = None

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            # Pydantic's own text repeats the value, which may be a secret.
            reasons = "; ".join(
                f"FLOW_{str(each['loc'][0]).upper()}: {each['msg'].removeprefix('Value error, ')}"
                for each in error.errors()
            )
            raise FlowError(
                reasons, code="BAD_SETTING", hint="correct it in .env or in the environment"
            ) from None
        except UnicodeDecodeError:
            raise FlowError(
                "the file is not UTF-8", code="BAD_SETTING", at=".env", hint="save it as UTF-8"
            ) from None

    @field_validator("api_keys", mode="before")
    @classmethod
    def _split_keys(cls, keys: object) -> object:
        if isinstance(keys, str):
            return [key.strip() for key in keys.split(",") if key.strip()]
        return keys
