"""A client for the REST API of Confluent's schema registry, which Karapace, Redpanda and Apicurio also serve."""

import re
import ssl
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote
from uuid import UUID

import httpx

from ..schemas.errors import BadRecord, LabelsieveError, Outage
from ..schemas.settings import KafkaSettings

_TIMEOUT_SECONDS = 10
_PASSING = (httpx.codes.REQUEST_TIMEOUT, httpx.codes.TOO_MANY_REQUESTS)
_CONTEXT = re.compile(r":\.[^:]*:")
"""Starts a subject's name. Each context numbers its schemas and names its subjects by itself."""


class Forbidden(LabelsieveError):
    """The registry knows this user, and refuses them one thing."""


class Schema(NamedTuple):
    """`references` are the texts that it imports, by name, each after its own."""

    kind: str
    text: str
    references: dict[str, str]


class Registry:
    """Reads and registers schemas. Raises Outage while the registry is away, and LabelsieveError if it refuses."""

    def __init__(self, kafka: KafkaSettings) -> None:
        try:
            url = httpx.URL(kafka.registry_url.get_secret_value() if kafka.registry_url else "")
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise LabelsieveError("kafka.registry_url: give a URL such as https://registry.example.com")
        user = kafka.registry_username or url.username
        password = kafka.registry_password.get_secret_value() if kafka.registry_password else url.password
        url = url.copy_with(userinfo=b"", query=None)
        self._where = f"the schema registry at {url}"
        trusted = ssl.create_default_context()
        if kafka.ssl_cafile:
            trusted.load_verify_locations(kafka.ssl_cafile)
        self._client = httpx.Client(
            base_url=url, auth=(user, password) if user else None, verify=trusted, timeout=_TIMEOUT_SECONDS
        )

    def schema(self, key: int | UUID, subject: str) -> Schema:
        """Return a schema by its id in the context that has `subject`, or by its GUID. Raises BadRecord if unknown."""
        path, query = (
            (f"schemas/guids/{key}", {}) if isinstance(key, UUID) else (f"schemas/ids/{key}", {"subject": subject})
        )
        try:
            # A schema may be registered under its record's name, and not its topic's.
            entry = self._schema_at(path, **query) or (query and self._schema_at(path))
            if entry:
                context = self._context(entry, path, query) if entry.get("references") else ""
                return Schema(entry.get("schemaType") or "AVRO", entry["schema"], self._references(entry, context, {}))
        except Forbidden:
            self._check_reach()
            raise
        self._check_reach()
        raise BadRecord("unknown_schema", f"the schema registry has no schema with the id {key}")

    def register(self, subject: str, kind: str, text: str) -> int:
        """Register a schema and return its id. If it is registered already, the right to read is enough."""
        path, body = f"subjects/{quote(subject, safe='')}", {"schema": text, "schemaType": kind}
        entry = self._call("POST", path, json=body) or self._call("POST", f"{path}/versions", json=body)
        if entry is None:
            raise LabelsieveError(f"{self._where} is not there; check the path in kafka.registry_url")
        return int(entry["id"])

    def close(self) -> None:
        self._client.close()

    def _schema_at(self, path: str, **query: str) -> Any:
        entry = self._call("GET", path, params=query)
        if entry and entry.get("schemaType") == "PROTOBUF":
            # Where the registry offers descriptors, no compiler is needed.
            return self._call("GET", path, params=query | {"format": "serialized"})
        return entry

    def _check_reach(self) -> None:
        """Raise unless a registry answers at the URL.

        A wrong URL answers "not found" to all, and a gateway may forbid all. Neither may make dead letters.
        """
        fault = f"{self._where} is not there; check the path in kafka.registry_url"
        for path in ("schemas/types", "subjects"):
            try:
                if self._call("GET", path) is not None:
                    return
            except Forbidden as error:
                fault = str(error)
        raise LabelsieveError(fault)

    def _context(self, schema: dict[str, Any], path: str, query: dict[str, str]) -> str:
        """Return a schema's context. Not every registry says under which subject it found one, unless asked."""
        if not (subject := schema.get("subject")) and query:
            with suppress(Forbidden):
                versions = self._call("GET", f"{path}/versions", params=query | {"deleted": "true"})
                subject = versions and versions[0].get("subject")
        return _context_of(subject or "")

    def _references(self, schema: dict[str, Any], context: str, texts: dict[str, str]) -> dict[str, str]:
        """Add the texts of all that a schema imports to `texts`, and return those."""
        for reference in schema.get("references") or ():
            if reference["name"] not in texts:
                subject = reference["subject"] if _context_of(reference["subject"]) else context + reference["subject"]
                path = f"subjects/{quote(subject, safe='')}/versions/{int(reference['version'])}"
                if (entry := self._schema_at(path, deleted="true")) is None:
                    raise BadRecord(
                        "unknown_schema", f"the schema registry lacks {reference['name']}, which a schema uses"
                    )
                self._references(entry, _context_of(subject), texts)
                texts[reference["name"]] = entry["schema"]
        return texts

    def _call(self, method: str, path: str, **options: Any) -> Any:
        """Return the answer's JSON, or None for "not found"."""
        try:
            answer = self._client.request(method, path, **options)
        except httpx.HTTPError as error:
            raise Outage(f"cannot reach {self._where}: {error}") from None
        status = f"{answer.status_code} {answer.reason_phrase}"
        if answer.is_server_error or answer.status_code in _PASSING:
            raise Outage(f"{self._where} answers {status}")
        if answer.status_code == httpx.codes.NOT_FOUND:
            return None
        if answer.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            kind = Forbidden if answer.status_code == httpx.codes.FORBIDDEN else LabelsieveError
            raise kind(f"{self._where} refused this user {path} ({status}); check kafka.registry_username")
        if not answer.is_success:
            raise LabelsieveError(f"{self._where} refused {path} ({status}): {answer.text:.300}")
        try:
            return answer.json()
        except ValueError:
            raise LabelsieveError(f"{self._where} does not answer in JSON; check kafka.registry_url") from None


def _context_of(subject: str) -> str:
    return context[0] if (context := _CONTEXT.match(subject)) else ""
