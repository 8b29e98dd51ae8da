"""The `NASA_*` variables."""

from pathlib import Path

from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from nasa.errors import OptionError


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="NASA_", env_ignore_empty=True, frozen=True)

    home: Path = Path("~/.local/share/nasa-align")
    database_url: str | None = None
    allow_open_access: bool = False
    lease_seconds: float = Field(60, ge=1, le=86_400)
    max_attempts: int = Field(3, ge=1)
    max_body_bytes: int = Field(8 * 2**20, ge=1)
    max_upload_bytes: int = Field(256 * 2**20, ge=1)
    max_queued_questions: int = Field(2000, ge=1)

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().absolute()


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        faults = "; ".join(f"NASA_{str(fault['loc'][0]).upper()}: {fault['msg']}" for fault in error.errors())
        raise OptionError(f"Bad setting: {faults}.") from error
