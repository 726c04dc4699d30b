"""Every setting, checked once. Flags beat `LABELSIEVE_` variables, which beat `labelsieve.toml`."""

import os
import re
import tomllib
from itertools import compress
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from . import limits
from .errors import LabelsieveError, describe
from .extract_settings import SensorSettings, VideoSettings
from .input_settings import InputSettings
from .learning_settings import LearningSettings
from .records import RAW_TOPICS, Name, Topic
from .tasks import TaskKey

CONFIG_FILE = Path("labelsieve.toml")
_PREFIX = "LABELSIEVE_"
SURROUNDINGS = 15
"""The default of `surroundings`, for a stream with `sensor` or `video`."""
SECRETS = ("ledger", "kafka")
"""These stay out of the ledger and of a cluster's job graph."""
JOB_CAPS = {"max_per_day", "max_spend_per_month"}
"""At the top these cap the whole job, so a stream does not inherit them."""


class TaskSettings(BaseModel):
    """What is fixed about one task, in place of being learnt."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    classes: tuple[Name, ...] | None = Field(
        None, min_length=2, max_length=limits.CLASSES, description="The only labels that this task accepts."
    )
    width: int | None = Field(None, ge=1, le=limits.FEATURE_WIDTH, description="The number of features.")
    multi_label: bool | None = Field(None, description="Whether this task's label is a set. `false` refuses lists.")


class StreamSettings(LearningSettings):
    """Settings that `[streams.NAME]` can override."""

    rate: float | None = Field(
        None, ge=0, le=1, description="The share of samples to buy labels for. Unset, the strategy decides."
    )
    max_labels: int | None = Field(None, ge=0, description="The most labels that a stream ever buys.")
    max_per_day: int | None = Field(None, ge=0, description="Under `[streams.NAME]`, that stream's own daily cap.")
    max_spend_per_month: float | None = Field(
        None, ge=0, description="Under `[streams.NAME]`, that stream's own monthly cap."
    )
    target_accuracy: float | None = Field(
        None, gt=0, lt=1, description="Buy only audits while accuracy is known to be at least this share."
    )
    max_open: int | None = Field(
        None, ge=0, description="A fixed limit on a stream's open requests. Unset, it follows the vendor's pace."
    )
    expire_after: float = Field(
        7 * 86_400, gt=0, le=1e9, description="Seconds after which an unanswered request expires."
    )
    votes: int = Field(1, ge=1, le=25, description="Annotators per request. Each vote counts as a label bought.")
    price: float | None = Field(None, ge=0, description="The cost of one label.")
    classes: tuple[Name, ...] | None = Field(
        None, min_length=2, max_length=limits.CLASSES, description="The only labels accepted. Unset, any are."
    )
    multi_label: bool = Field(False, description="Whether each label is a set of classes.")
    tasks: dict[Name, TaskSettings] = Field({}, description="Fixed `classes`, `width` and `multi_label` by task.")
    sensor: SensorSettings | None = Field(None, description="Makes samples of the stream's readings.")
    video: VideoSettings | None = Field(None, description="Makes samples of the stream's frames.")
    surroundings: int | None = Field(
        None,
        ge=0,
        le=100,
        description="The windows or frames that a request shows each way. Unset, 15 with `sensor` or `video`, else 0.",
    )
    keep_recent_mb: float = Field(
        256, gt=0, description="What the ledger keeps of a stream's newest readings and windows, to show stretches."
    )
    keep_labelled_mb: float = Field(
        1_024, gt=0, description="What it keeps of those that were asked about or labelled, to cut them anew."
    )
    refit_after: float = Field(60, ge=0, description="The most seconds that an answer waits to be fitted.")
    batch_size: int = Field(
        1_000, ge=1, le=limits.BATCH_ROWS, description="Samples that close a batch which has no `parts`."
    )
    batch_timeout: float = Field(10, ge=0, description="Seconds after which an incomplete batch closes.")
    events: bool = Field(True, description="Whether samples with a source and a time make events.")
    min_event_seconds: NonNegativeFloat | dict[Name, NonNegativeFloat] = Field(
        0.0, description="Shorter periods are no events. A table gives it by class, or for `unknown`."
    )
    event_gap: float = Field(
        60, gt=0, description="The shortest silence of a source, in seconds, that ends its event or is a problem."
    )
    keep_versions: int = Field(
        20,
        ge=2,
        description="How many of the newest model versions keep their weights."
        " From 10 on, one or two older ones do too, to measure what labels gain.",
    )
    shards: int | None = Field(
        None, ge=1, le=1_024, description="How many workers share a stream's scoring. Unset, the parallelism."
    )

    @model_validator(mode="after")
    def _check_price(self) -> Self:
        if self.max_spend_per_month is not None and self.price is None:
            raise ValueError("max_spend_per_month needs a price")
        return self

    @property
    def shown_each_way(self) -> int:
        """How many samples a request shows on each side of the picked one."""
        if self.surroundings is None:
            return SURROUNDINGS if self.sensor or self.video else 0
        return self.surroundings

    @property
    def fixed_widths(self) -> dict[TaskKey, int]:
        """The number of features of each task for which it is set."""
        return {TaskKey(task): settings.width for task, settings in self.tasks.items() if settings.width}

    def fixed_classes(self, task: str) -> tuple[str, ...] | None:
        """Return the only classes that a task accepts, or None if it accepts any."""
        return self.tasks.get(task, TaskSettings()).classes or self.classes

    def is_multi_label(self, task: str) -> bool | None:
        """Return whether a task's labels are sets. None leaves that to the labels that are published."""
        if task in self.tasks and self.tasks[task].multi_label is not None:
            return self.tasks[task].multi_label
        return self.multi_label or None


class KafkaSettings(BaseModel):
    """How to reach the brokers and the schema registry. The SASL and SSL settings have kafka-python's names."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = Field(
        "PLAINTEXT", description="`PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`."
    )
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None = Field(
        None, description="`PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512` or `OAUTHBEARER`."
    )
    sasl_plain_username: str | None = Field(None, description="The SASL user.")
    sasl_plain_password: SecretStr | None = Field(None, description="The SASL password.")
    oauth_token_url: str | None = Field(None, description="The OIDC endpoint that gives tokens for client credentials.")
    oauth_client_id: str | None = Field(None, description="The client's id there.")
    oauth_client_secret: SecretStr | None = Field(None, description="The client's secret.")
    oauth_scope: str | None = Field(None, description="The scope to ask for.")
    oauth_token_provider: str | None = Field(None, description="Or `module:name`, a function that returns a token.")
    oauth_extensions: dict[str, str] = Field({}, description="SASL extensions that go with the token.")
    ssl_cafile: Path | None = Field(None, description="Certificates to trust, in place of the system's.")
    ssl_certfile: Path | None = Field(None, description="The client's certificate.")
    ssl_keyfile: Path | None = Field(None, description="The client's private key.")
    ssl_password: SecretStr | None = Field(None, description="The password of that key.")
    ssl_check_hostname: bool = Field(True, description="Whether a broker's certificate must match its name.")
    partitions: int = Field(4, ge=1, description="Partitions of each topic that labelsieve creates.")
    replication_factor: int | None = Field(None, ge=1, description="Their replicas. Unset, the broker decides.")
    registry_url: SecretStr | None = Field(None, description="The schema registry, for Avro and Protobuf.")
    registry_username: str | None = Field(None, description="Its user or API key.")
    registry_password: SecretStr | None = Field(None, description="Its password or API secret.")


class Settings(StreamSettings):
    """The settings of a job: its own, and the defaults of its streams. They cannot be changed once made.

    Give each as a keyword, as in `Settings(home="my-job", sensor={"window": 2})`. That reads no file and no variable,
    as `load_settings` would. `docs/settings.md` lists them all, with their units.
    """

    home: Path = Field(Path(".labelsieve"), description="The folder of the local topics and the SQLite ledger.")
    bootstrap_servers: str | None = Field(None, description="Kafka brokers, comma-separated. Unset, topics are local.")
    ledger: SecretStr | None = Field(None, description="The ledger's database URL. Unset, SQLite under `home`.")
    topic_prefix: str = Field(
        "labelsieve.", pattern=r"^[\w.-]*$", max_length=200, description="Put before every topic's name."
    )
    max_per_day: int = Field(2_000, ge=0, description="The most labels that the whole job buys in a UTC day.")
    max_spend_per_month: float | None = Field(
        None, ge=0, description="The most money that the whole job spends in a UTC month. It needs a `price`."
    )
    max_streams: int = Field(100, ge=1, description="The most streams. Samples of further ones are dead letters.")
    worker_memory_mb: int = Field(
        1_000, ge=1, description="Near this, a worker lets go of other streams' state, and reads it again when needed."
    )
    predictions_format: Literal["arrow", "json"] = Field("arrow", description="`arrow` or `json`.")
    output_format: Literal["avro", "protobuf"] | None = Field(
        None, description="`avro` or `protobuf`, for every output. It needs a registry."
    )
    inputs: dict[Literal["samples", "labels", "readings", "frames"], InputSettings] = Field(
        {}, description="[Topics of your own](records.md#your-own-topics) to read."
    )
    local_retention_mb: float = Field(256, gt=0, description="What each local topic keeps of its handled records.")
    local_backlog_gb: float = Field(
        20, ge=0, description="How much more the local `samples` topic keeps, for samples that are owed a prediction."
    )
    signed_buckets: tuple[str, ...] = Field((), description="S3 buckets whose objects annotators get signed links to.")
    currency: str = Field("$", max_length=8, description="Shown before amounts of money.")
    kafka: KafkaSettings = KafkaSettings()
    streams: dict[str, dict[str, Any]] = Field({}, description="Overrides by stream.")

    @field_validator("home")
    @classmethod
    def _anchor(cls, home: Path) -> Path:
        if home.parts[:1] in (("s3:",), ("gs:",), ("az:",)):
            raise ValueError("must be a local folder")
        return home.expanduser()

    @field_validator("signed_buckets")
    @classmethod
    def _check_buckets(cls, buckets: tuple[str, ...]) -> tuple[str, ...]:
        names = tuple(name.removeprefix("s3://").rstrip("/") for name in buckets)
        if not all(re.fullmatch(r"[\w.-]+", name) for name in names):
            raise ValueError("give whole S3 buckets, each by its name")
        return names

    @model_validator(mode="after")
    def _check_overrides(self) -> Self:
        for stream in self.streams:
            try:
                self.for_stream(stream)
            except ValidationError as error:
                raise ValueError(f"streams.{stream}.{describe(error)}") from None
        return self

    @model_validator(mode="after")
    def _check_inputs(self) -> Self:
        taken = {self.topic_prefix + topic for topic in Topic}
        for name, source in self.inputs.items():
            source.check(name)
            if source.topic in taken:
                raise ValueError(f"inputs.{name}.topic: labelsieve already uses {source.topic}; check topic_prefix")
            taken.add(source.topic)
            if name in RAW_TOPICS and name not in self.raw_topics:
                raise ValueError(
                    f"inputs.{name} needs a stream with {'sensor' if name == 'readings' else 'video'} settings"
                )
        return self

    @property
    def raw_topics(self) -> list[Topic]:
        """Those of the readings and frames topics that some stream makes samples of."""
        streams = [self, *map(self.for_stream, self.streams)]
        used = any(stream.sensor for stream in streams), any(stream.video for stream in streams)
        return list(compress(RAW_TOPICS, used))

    def input_of(self, topic: Topic) -> InputSettings | None:
        """Return the settings of the outside topic that is read beside this one, if there is one."""
        return next((source for name, source in self.inputs.items() if name == topic), None)

    def for_stream(self, stream: str) -> StreamSettings:
        """Return a stream's settings: the job's defaults, with its own overrides."""
        shared = self.model_dump(include=set(StreamSettings.model_fields) - JOB_CAPS)
        return StreamSettings(**_merged(shared, self.streams.get(stream, {})))


class _Environment(Settings, BaseSettings):
    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_nested_delimiter="__", env_ignore_empty=True)


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Return a job's settings, read as the commands read them.

    Keywords overrule `LABELSIEVE_` variables, which overrule the file.

    Args:
        config: A TOML file. By default `labelsieve.toml` in the current folder, if there is one.
        flags: Single settings, such as `home="my-job"` or `rate=0.1`. One that is None is ignored.

    Raises:
        LabelsieveError: If a setting is unknown or wrong. The message names it.
    """
    _check_variable_names()
    path = config or CONFIG_FILE
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig")) if config or path.exists() else {}
        values = _merged(values, EnvSettingsSource(_Environment)())
        return Settings(**_merged(values, {name: value for name, value in flags.items() if value is not None}))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise LabelsieveError(f"{path}: {error}") from None
    except SettingsError as error:
        raise LabelsieveError(f"a {_PREFIX} variable for a list or table must hold JSON: {error}") from None
    except ValidationError as error:
        raise LabelsieveError(f"settings: {describe(error)}") from None


def _check_variable_names() -> None:
    for variable in os.environ:
        name = variable.removeprefix(_PREFIX).split("__")[0].lower()
        if variable.startswith(_PREFIX) and name not in Settings.model_fields:
            raise LabelsieveError(f"{variable}: no such setting")


def _merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Return `base` with the values of `over` in place of its own. Tables that both have are merged in turn."""
    return base | {
        name: _merged(base[name], value) if isinstance(value, dict) and isinstance(base.get(name), dict) else value
        for name, value in over.items()
    }
