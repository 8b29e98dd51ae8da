"""The `NASA_*` variables. docs/deployment.md explains each."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from nasa.core.errors import OptionError
from nasa.core.options import check_endpoint_url

Days = Annotated[float | None, Field(gt=0, le=36_500)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="NASA_", env_ignore_empty=True, frozen=True)

    home: Path = Path("~/.local/share/nasa-align")
    database_url: str | None = Field(None, repr=False)
    broker_url: str | None = Field(None, pattern=r"^rediss?://", repr=False)
    storage_url: str | None = Field(None, pattern=r"^(s3://.+|file://.+|[^:]+)$")
    inference_url: str | None = Field(None, pattern=r"^https?://.+")

    api_keys: SecretStr | None = None
    api_keys_file: Path | None = None
    allow_open_access: bool = False
    allowed_models: str | None = None
    endpoints: Annotated[dict[str, str], NoDecode] = {}
    """The URL of each model that is reached through another server, by the name that it has there."""

    decision_log: bool = False
    decision_log_days: Days = None
    label_days: Days = None
    decision_log_sample: float = Field(1, ge=0, le=1)
    retention_days: Days = None

    lease_seconds: float = Field(60, ge=1, le=86_400)
    max_attempts: PositiveInt = 3
    job_timeout_seconds: PositiveFloat = 86_400

    client_timeout_seconds: PositiveFloat = 30
    fallback_seconds: PositiveFloat = 10
    max_body_bytes: PositiveInt = 4 * 2**20
    max_upload_bytes: PositiveInt = 256 * 2**20
    max_rows: PositiveInt = 1_000_000
    max_request_tokens: PositiveInt = 500_000
    max_queued_questions: PositiveInt = 800
    max_queued_jobs: PositiveInt = 1000
    max_loaded_deltas: PositiveInt = 16

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().absolute()

    @field_validator("endpoints", mode="before")
    @classmethod
    def _parse_endpoints(cls, given: object) -> object:
        if not isinstance(given, str):
            return given
        entries = (entry.partition("=") for entry in given.split(",") if entry.strip())
        endpoints = {name.strip(): url.strip() for name, _, url in entries}
        for name, url in endpoints.items():
            if not (name and url):
                raise ValueError("each entry is NAME=URL, with commas between")
            check_endpoint_url(url)
        return endpoints

    @property
    def sweep_seconds(self) -> float:
        return self.lease_seconds / 12


def read_settings() -> Settings:
    try:
        settings = Settings()
    except ValidationError as error:
        problems = "; ".join(f"NASA_{str(issue['loc'][0]).upper()}: {issue['msg']}" for issue in error.errors())
        raise OptionError(f"Bad setting: {problems}.") from None  # the cause would show the value, which may be secret
    return with_endpoints(settings, {})


def with_endpoints(settings: Settings, more: Mapping[str, str]) -> Settings:
    """Add some endpoints, and make sure that no key would go to more than one."""
    endpoints = {**settings.endpoints, **more}
    if len(endpoints) > 1:
        from nasa.backends.endpoint.connection import read_settings as read_endpoint_settings

        read_endpoint_settings().require_one_holder(endpoints.values())
    return settings.model_copy(update={"endpoints": endpoints})
