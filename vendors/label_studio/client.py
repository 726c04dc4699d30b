"""Label Studio's HTTP API, as far as the bridge needs it."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import httpx
from pydantic import SecretStr

from ...schemas.errors import LabelsieveError, Outage
from .annotations import Task

_PAGE = 100
_STAMPS_A_PAGE = 1_000
_TIMEOUT = httpx.Timeout(120, connect=10)
_PROJECT_FIELDS = "id,title,description,label_config,skip_queue,task_number"


class Refused(LabelsieveError):
    """The server understood, and said no."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """Calls one server, and raises Outage where trying later may help and Refused where it will not.

    Nothing is retried here: only the caller can know whether a write that timed out is safe to repeat.
    """

    def __init__(self, url: str, token: SecretStr) -> None:
        self.url = _checked_url(url)
        self._token = token
        # Checked first, because the HTTP library quotes a header that it cannot send.
        if not re.fullmatch(r"[!-~]+", token.get_secret_value()):
            raise LabelsieveError("the Label Studio token is empty, or holds a space or an unusual character")
        # A personal token is a JWT, and only buys short-lived access tokens. A legacy token is sent as it is.
        self._personal = token.get_secret_value().count(".") == 2
        self._credential = None if self._personal else token
        self._http = httpx.Client(base_url=self.url, timeout=_TIMEOUT)

    def close(self) -> None:
        self._http.close()

    def projects(self) -> Iterator[dict[str, Any]]:
        for page in count(1):
            query = {"include": _PROJECT_FIELDS, "ordering": "id", "page": page, "page_size": _PAGE}
            listing = self.call("GET", "/api/projects/", params=query)
            yield from listing["results"]
            if not listing["next"]:
                return

    def users(self) -> dict[str, str]:
        """Return each user's email address, by their number."""
        return {str(user["id"]): user["email"] for user in self.call("GET", "/api/users/")}

    def newest_change(self, project: int) -> str | None:
        """Return when a task of the project last changed, by the server's clock, or None if it has none."""
        newest = self._tasks(project, {"ordering": ["-tasks:updated_at"]}, include="id,updated_at", page_size=1)
        return str(newest[0]["updated_at"]) if newest else None

    def stamps(self, project: int, since: str) -> Iterator[tuple[int, str]]:
        """Yield the id and time of each task that changed since then.

        Pages go by id, so that edits cannot shift them.
        """
        last = 0
        while True:
            items = [
                {"filter": "filter:tasks:id", "operator": "greater", "type": "Number", "value": last},
                {"filter": "filter:tasks:updated_at", "operator": "greater", "type": "Datetime", "value": since},
            ]
            query = {"filters": {"conjunction": "and", "items": items}, "ordering": ["tasks:id"]}
            if not (page := self._tasks(project, query, include="id,updated_at", page_size=_STAMPS_A_PAGE)):
                return
            yield from ((task["id"], task["updated_at"]) for task in page)
            last = page[-1]["id"]

    def tasks(self, project: int, ids: Sequence[int]) -> Iterator[Task]:
        """Yield those of the tasks that still exist, with their annotations."""
        wanted = sorted(ids)
        while wanted:
            asked = wanted[:_PAGE]
            query = {"selectedItems": {"all": False, "included": asked}, "ordering": ["tasks:id"]}
            # No `include`: the server would apply it inside the annotations too.
            page = self._tasks(project, query, fields="all", page_size=_PAGE)
            yield from map(Task.model_validate, page)
            # A server may cap its pages below our size.
            wanted = wanted[asked.index(page[-1]["id"]) + 1 if page else len(asked) :]

    def call(self, method: str, path: str, **options: Any) -> Any:
        """Return the JSON that the server answers. `options` are httpx's."""
        return self._content(self.request(method, path, **options))

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Return the server's response, whatever its status. An access token that has run out is renewed."""
        response = self._send(method, path, self._credential or self._new_access(), **options)
        if response.status_code == httpx.codes.UNAUTHORIZED and self._personal:
            response = self._send(method, path, self._new_access(), **options)
        return response

    def _tasks(self, project: int, query: dict[str, Any], **params: Any) -> list[dict[str, Any]]:
        params |= {"project": project, "query": json.dumps(query, separators=(",", ":")), "resolve_uri": False}
        return list(self.call("GET", "/api/tasks/", params=params)["tasks"])

    def _new_access(self) -> SecretStr:
        response = self._send("POST", "/api/token/refresh/", None, json={"refresh": self._token.get_secret_value()})
        self._credential = SecretStr(self._content(response)["access"])
        return self._credential

    def _send(self, method: str, path: str, credential: SecretStr | None, **options: Any) -> httpx.Response:
        scheme = "Bearer" if self._personal else "Token"
        headers = {"Authorization": f"{scheme} {credential.get_secret_value()}"} if credential else {}
        try:
            return self._http.request(method, path, headers=headers, **options)
        except httpx.RequestError as error:
            raise Outage(f"cannot reach Label Studio at {self.url}: {self._masked(str(error))}") from None

    def _content(self, response: httpx.Response) -> Any:
        """Return a response's JSON, or None if it has none. Raises Outage if trying again may help."""
        status = response.status_code
        if status == httpx.codes.NO_CONTENT:
            return None
        if response.is_server_error or status in (httpx.codes.REQUEST_TIMEOUT, httpx.codes.TOO_MANY_REQUESTS):
            raise Outage(f"Label Studio at {self.url} answered {status} {httpx.codes.get_reason_phrase(status)}")
        if response.is_redirect:
            # Never followed, so the token goes only where the user sent it.
            target = self._masked(response.headers.get("location", "").partition("?")[0])
            raise LabelsieveError(f"{self.url} redirects to {target}; give Label Studio's own address as --url")
        try:
            content = response.json()
        except ValueError:
            content = None
        if response.is_success and isinstance(content, dict | list):
            return content
        if not isinstance(content, dict) and status != httpx.codes.REQUEST_ENTITY_TOO_LARGE:
            raise LabelsieveError(f"{self.url} does not answer as Label Studio does (status {status}); check --url")
        raise self._refusal(response, content)

    def _refusal(self, response: httpx.Response, content: Any) -> Refused:
        status = response.status_code
        reason = isinstance(content, dict) and (content.get("validation_errors") or content.get("detail"))
        what = "the token" if status == httpx.codes.UNAUTHORIZED else f"{response.request.method} {response.url.path}"
        return Refused(f"Label Studio refused {what} ({status}): {self._masked(str(reason))}", status)

    def _masked(self, text: str) -> str:
        for secret in filter(None, (self._token, self._credential)):
            text = text.replace(secret.get_secret_value(), "***")
        return text[:300]


def _checked_url(url: str) -> str:
    """Return the server's own address, also from that of one of its pages."""
    try:
        parsed = httpx.URL(url.strip())
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or parsed.userinfo:
        raise LabelsieveError("--url: give an address such as http://localhost:8080, without a user or password")
    root = re.sub(r"/(projects(/\d+.*)?|api)?/?$", "", parsed.path)
    return str(parsed.copy_with(path=root, query=None, fragment=None))
