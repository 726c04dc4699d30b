"""Label Studio as its users work it, and a relay that makes the line to it fail."""

import secrets
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


class User:
    """A new account, signed in."""

    def __init__(self, url):
        self.url = url
        self.email = f"{secrets.token_hex(4)}@example.com"
        self.http = httpx.Client(base_url=url, timeout=60)
        self.http.get("/user/signup/")
        form = {"email": self.email, "password": secrets.token_hex(12), "how_find_us": "Other", "elaborate": "tests"}
        self.http.post("/user/signup/", data=form | {"csrfmiddlewaretoken": self.http.cookies["csrftoken"]})
        self.id = str(self.call("GET", "/api/current-user/whoami")["id"])

    def call(self, method, path, content=None, **params):
        headers = {"X-CSRFToken": self.http.cookies["csrftoken"]}
        response = self.http.request(method, path, json=content, params=params, headers=headers)
        assert response.is_success, response.text[:1_000]
        return response.json() if response.content else None

    def projects(self):
        return self.call("GET", "/api/projects/", ordering="id")["results"]

    def tasks(self):
        """Those of every project, in the order of their making."""
        tasks = []
        for project in self.projects():
            for page in range(1, 100):
                listing = self.call("GET", "/api/tasks/", project=project["id"], fields="all", page=page)
                tasks += listing["tasks"]
                if sum(task["project"] == project["id"] for task in tasks) == listing["total"]:
                    break
        return sorted(tasks, key=lambda task: task["id"])

    def annotate(self, task, chosen=None, typed=None, **fields):
        content = {"result": result(chosen, typed), **fields}
        return self.call("POST", f"/api/tasks/{task['id']}/annotations/", content)["id"]

    def next_task(self, project):
        """The id of the task that their queue hands them, if any."""
        response = self.http.get(f"/api/projects/{project}/next/")
        return None if response.status_code == httpx.codes.NOT_FOUND else response.json()["id"]

    def correct(self, annotation, chosen):
        self.call("PATCH", f"/api/annotations/{annotation}/", {"result": result(chosen)})


def result(chosen=None, typed=None):
    controls = [("label", "choices", "choices", chosen), ("new_label", "textarea", "text", typed)]
    return [
        {"from_name": name, "to_name": "sample", "type": kind, "value": {key: [value]}}
        for name, kind, key, value in controls
        if value
    ]


@contextmanager
def relay(target, meddle):
    """An address that leads to `target`. `meddle(method, path, forward)` returns a response, or None to hang up."""

    class Handler(BaseHTTPRequestHandler):
        def pass_on(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {name: self.headers[name] for name in ("Authorization", "Content-Type") if name in self.headers}

            def forward(**changes):
                return http.request(self.command, self.path, content=body, headers=headers | changes)

            if (response := meddle(self.command, self.path, forward)) is not None:
                with suppress(ConnectionError):
                    self.send_response(response.status_code)
                    self.send_header("Content-Type", response.headers.get("Content-Type", "text/plain"))
                    if "Location" in response.headers:
                        self.send_header("Location", response.headers["Location"])
                    self.send_header("Content-Length", str(len(response.content)))
                    self.end_headers()
                    self.wfile.write(response.content)

        do_GET = do_POST = do_PATCH = do_DELETE = pass_on

        def log_message(self, *_):
            pass

    with httpx.Client(base_url=target, timeout=60) as http, ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
