"""Headless Chromium, through ChromeDriver's own HTTP protocol."""

import base64
import os

import httpx

from labelsieve.pipelines.flink.java import program
from tests.support.command import wait_for
from tools.servers.server import Server

_NOT_YET = ("element click intercepted", "stale element reference", "element not interactable")
_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--window-size=1280,900", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


class Browser(Server):
    _session = None

    def prepare(self):
        self._chromium = program("chromium", "Chromium")
        return [program("chromedriver", "ChromeDriver"), f"--port={self.port}"]

    def start(self):
        super().start()
        options = {"goog:chromeOptions": {"binary": self._chromium, "args": _FLAGS}}
        self._session = self._call("POST", "", {"capabilities": {"alwaysMatch": options}})["sessionId"]

    def stop(self, how=None):
        try:
            if self._session:
                self._call("DELETE", "")
        finally:
            super().stop(how)

    def open(self, url):
        self._call("POST", "/url", {"url": url})

    def act_as_phone(self, width):
        self._devtools(
            "Emulation.setDeviceMetricsOverride", width=width, height=2_600, deviceScaleFactor=1, mobile=True
        )

    def set_cookie(self, url, name, value):
        """Unlike WebDriver's own command, this needs no page of the site to be open."""
        self._devtools("Network.setCookie", url=url, name=name, value=value, path="/")

    def run(self, script):
        return self._call("POST", "/execute/sync", {"script": script, "args": []})

    def click(self, xpath):
        """Waits while a passing notice covers the element, or the page is being drawn again."""

        def clicked():
            try:
                self._call("POST", f"/element/{self._find(xpath)}/click", {})
            except AssertionError as error:
                if not any(cause in str(error) for cause in _NOT_YET):
                    raise
                return False
            return True

        wait_for(clicked, what=f"a click on {xpath}")

    def type(self, xpath, text):
        self._call("POST", f"/element/{self._find(xpath)}/value", {"text": text})

    def press(self, *keys):
        """Held down together."""
        strokes = [{"type": kind, "value": key} for kind in ("keyDown", "keyUp") for key in keys]
        self._call("POST", "/actions", {"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]})

    def drag(self, *points):
        """With the button held, from the first point of the page to the last. One point is a click."""
        moves = [{"type": "pointerMove", "x": round(x), "y": round(y), "duration": 50} for x, y in points]
        steps = [moves[0], {"type": "pointerDown", "button": 0}, *moves[1:], {"type": "pointerUp", "button": 0}]
        self._call("POST", "/actions", {"actions": [{"type": "pointer", "id": "mouse", "actions": steps}]})

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self._call("GET", "/screenshot")))

    def _find(self, xpath):
        found = wait_for(lambda: self._call("POST", "/elements", {"using": "xpath", "value": xpath}), what=xpath)
        return next(iter(found[0].values()))

    def _devtools(self, command, **params):
        self._call("POST", "/goog/cdp/execute", {"cmd": command, "params": params})

    def _call(self, method, path, content=None):
        session = f"/{self._session}" if self._session else ""
        response = httpx.request(
            method, f"http://127.0.0.1:{self.port}/session{session}{path}", json=content, timeout=90
        )
        assert response.is_success, response.text
        return response.json()["value"]
