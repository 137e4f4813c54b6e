"""The settings and their defaults. `template.toml` documents each one."""

import os
from enum import StrEnum
from pathlib import Path

from pydantic import Field, SecretStr, field_validator, model_validator

from dicom_node.settings.adt import AdtSettings
from dicom_node.settings.alerts import AlertSettings
from dicom_node.settings.oidc import OidcSettings
from dicom_node.settings.peers import (
    AeTitle,
    Archive,
    Destination,
    DicomDestination,
    Peer,
    Port,
    Sender,
    StrictModel,
    is_loopback,
)
from dicom_node.settings.routing import RoutingSettings
from dicom_node.settings.syslog import SyslogSettings
from dicom_node.settings.tls import TlsSettings
from processing.inference.config import ModelSetConfig
from processing.lirads.thresholds import Thresholds
from processing.pipeline.multiphase.phases.description_rules import SeriesDescriptionRules

MAX_DEFAULT_RECEIVER_COUNT = 4


class NodeRole(StrEnum):
    ALL = "all"
    RECEIVER = "receiver"
    WORKER = "worker"


def _get_default_receiver_count() -> int:
    return min(os.process_cpu_count() or 1, MAX_DEFAULT_RECEIVER_COUNT)


class Settings(StrictModel):
    ae_title: AeTitle = "LIRADS"
    host: str | None = None
    port: Port = 11112
    senders: tuple[Sender, ...] = ()
    send_to: tuple[Destination, ...] = ()
    archives: tuple[Archive, ...] = ()
    tls: TlsSettings = TlsSettings()

    web_host: str = "127.0.0.1"
    web_port: Port = 8080
    stow_token: SecretStr | None = Field(None, min_length=16)
    session_minutes: float = Field(30, gt=0)
    oidc: OidcSettings | None = None
    hold_until_signed: bool = False
    institution: str = Field("", pattern=r"^[^\\\p{Cc}]{0,64}$")

    data_dir: Path = Path("lirads-data")
    database_url: SecretStr | None = None
    role: NodeRole = NodeRole.ALL
    retention_days: float = Field(30, gt=0)
    min_free_gb: float = Field(1, ge=0)

    quiet_seconds: float = Field(5, ge=0)
    deadline_minutes: float = Field(15, gt=0)
    fetch_priors: bool = True
    prior_wait_seconds: float = Field(120, ge=0)
    read_timeout_minutes: float = Field(20, gt=0)
    max_object_mb: float = Field(4000, gt=0)
    max_associations: int = Field(100, ge=1, le=250)
    receiver_processes: int = Field(default_factory=_get_default_receiver_count, ge=0, le=64)
    idle_seconds: float = Field(120, gt=0)

    routing: RoutingSettings = RoutingSettings()
    alerts: AlertSettings = AlertSettings()
    adt: AdtSettings | None = None
    syslog: SyslogSettings | None = None
    naming: SeriesDescriptionRules = SeriesDescriptionRules()
    thresholds_file: Path | None = None
    thresholds: Thresholds = Thresholds()
    models: ModelSetConfig = ModelSetConfig()

    @property
    def listen_host(self) -> str:
        return self.host or ("0.0.0.0" if self.senders else "127.0.0.1")

    @property
    def is_prior_fetching_enabled(self) -> bool:
        return self.fetch_priors and bool(self.archives)

    @property
    def query_archives(self) -> list[Archive]:
        """`archives` or, if that is empty, the DICOM destinations."""
        if self.archives:
            return list(self.archives)
        return [
            Archive(**destination.model_dump(include=set(Peer.model_fields)))
            for destination in self.send_to
            if isinstance(destination, DicomDestination)
        ]

    @field_validator("send_to")
    @classmethod
    def _validate_unique_names(cls, destinations: tuple[Destination, ...]) -> tuple[Destination, ...]:
        if len({destination.name for destination in destinations}) < len(destinations):
            raise ValueError("each destination must have a unique AE title or name")
        return destinations

    @field_validator("database_url")
    @classmethod
    def _validate_database_scheme(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("postgresql://", "postgres://")):
            raise ValueError("the URL must start with postgresql://")
        return url

    @model_validator(mode="after")
    def _validate_adt_certificates(self) -> Settings:
        if self.adt and self.adt.tls and not (self.tls.certificate and self.tls.trusted):
            raise ValueError("adt.tls requires tls.certificate and tls.trusted")
        return self

    @model_validator(mode="after")
    def _validate_dependencies(self) -> Settings:
        if not self.senders and not is_loopback(self.listen_host):
            raise ValueError(f'to listen on {self.host}, list the allowed senders, as in senders = ["MR1@10.0.0.5"]')
        if self.role is not NodeRole.ALL and not self.database_url:
            raise ValueError(f"the role {self.role} requires a database_url that all hosts share")
        for destination in self.send_to:
            if not isinstance(destination, DicomDestination) or not destination.commitment:
                continue
            if not self.senders and not is_loopback(destination.host):
                raise ValueError(f"{destination.name} connects to the node to report commitment, so add it to senders")
        return self
