"""What the job's owner asks of Flink's REST API."""

import re
from typing import Any, NamedTuple

import httpx

from ...schemas.errors import LabelsieveError, Outage

ENDED = ("FINISHED", "CANCELED", "FAILED")
_OUR_ERROR = re.compile(
    r"^(?:\w+: )?labelsieve\.(?![\w.]*LedgerRestored)[\w.]+: (.+?)(?: \[while running .*)?$", re.MULTILINE
)
_ANY_ERROR = re.compile(r"^(?:Caused by: )?[\w.$]+(?:Error|Exception)\b.*$", re.MULTILINE)


class Failure(NamedTuple):
    """Why a job failed. A `lasting` failure is one of our own errors, which no restart can mend."""

    cause: str
    lasting: bool

    @classmethod
    def of(cls, stack_trace: str) -> "Failure":
        """Find the cause in a stack trace of Java or Python."""
        if ours := _OUR_ERROR.findall(stack_trace):
            return cls(ours[-1], lasting=True)
        return cls((_ANY_ERROR.findall(stack_trace) or [stack_trace])[-1].removeprefix("Caused by: ")[:500], False)


class Cluster:
    """A client of one cluster's REST API."""

    def __init__(self, address: str) -> None:
        self.url = address if "://" in address else f"http://{address}"
        self._client = httpx.Client(timeout=20, trust_env=False)

    def close(self) -> None:
        self._client.close()

    def ask(self, path: str, method: str = "GET", **options: Any) -> Any:
        """Return the JSON at a path. A cluster that cannot be reached is an `Outage`."""
        try:
            response = self._client.request(method, self.url + path, **options)
            if response.status_code == httpx.codes.NOT_FOUND:
                raise LabelsieveError(f"Flink at {self.url} knows no {path}; was it restarted?")
            return response.raise_for_status().json()
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            raise Outage(f"cannot reach Flink at {self.url}: {error}") from None

    def slots(self) -> int:
        return int(self.ask("/overview")["slots-total"])

    def version(self) -> str:
        return str(self.ask("/overview")["flink-version"])

    def live_jobs(self, name: str) -> list[str]:
        jobs = self.ask("/jobs/overview")["jobs"]
        return [job["jid"] for job in jobs if job["name"] == name and job["state"] not in ENDED]

    def state(self, job: str) -> str:
        return str(self.ask(f"/jobs/{job}/status")["status"])

    def failures(self, job: str) -> dict[int, Failure]:
        """Return the job's latest failures, by their time."""
        entries = self.ask(f"/jobs/{job}/exceptions")["exceptionHistory"]["entries"]
        return {entry["timestamp"]: Failure.of(entry["stacktrace"]) for entry in reversed(entries)}

    def cancel(self, job: str) -> None:
        self.ask(f"/jobs/{job}", "PATCH", params={"mode": "cancel"})
