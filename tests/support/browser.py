"""A real headless Chromium, driven by the DevTools protocol over a pipe. It reaches only 127.0.0.1."""

import base64
import itertools
import json
import os
import select
import signal
import subprocess
from pathlib import Path
from typing import NamedTuple

from tests.support.daemons import SYSTEM_PATH, missing_programs

WIDE, NARROW = 1280, 360
_SECONDS = 60


def why_unavailable():
    return "not installed: chromium, which is Debian's package" if missing_programs("chromium") else None


class Loaded(NamedTuple):
    """A page, as the browser has laid it out."""

    title: str
    text: str  # what a reader sees; a table's cells are separated by tabs
    dom: str
    overflow: int  # pixels by which it scrolls sideways
    requests: list[str]  # every URL that loading it asked for, but for data: URLs
    complaints: list[str]  # of the browser's console, such as a breach of the Content-Security-Policy


class Chromium:
    def __init__(self, folder):
        flags = [
            "--headless",
            "--remote-debugging-pipe",
            f"--user-data-dir={folder}/profile",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--no-proxy-server",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-extensions",
            "--disable-gpu",
            "--hide-scrollbars",
            "--no-first-run",
            *["--no-sandbox"] * (os.getuid() == 0),
        ]
        with (Path(folder) / "chromium.log").open("wb") as log:
            self._process = subprocess.Popen(
                # The protocol's pipes are the descriptors 3 and 4.
                ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >&2', "sh", *flags],
                env={"PATH": SYSTEM_PATH, "HOME": str(folder)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                start_new_session=True,
            )
        self._ids = itertools.count(1)
        self._unread = b""
        self._events = []
        self._session = {}

    def __enter__(self):
        tab = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **tab)
        for domain in ("Page", "Network", "Log"):
            self._call(f"{domain}.enable")
        return self

    def __exit__(self, *_):
        with self._process:
            os.killpg(self._process.pid, signal.SIGKILL)

    def load(self, target, width=WIDE, dark=False, media="screen"):
        """Opens a URL or a Path. `media` may be "print"."""
        self._call(
            "Emulation.setDeviceMetricsOverride", width=width, height=600, deviceScaleFactor=1, mobile=False
        )
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self._call("Emulation.setEmulatedMedia", media=media, features=[scheme])
        self._events.clear()
        went = self._call("Page.navigate", url=target.as_uri() if isinstance(target, Path) else target)
        assert "errorText" not in went, went
        return self.next_load()

    def next_load(self):
        """Waits until the open page has loaded, or has loaded itself again."""
        while not self._seen("Page.loadEventFired"):
            self._events.append(self._receive())
        root = "document.documentElement"
        shown = self.evaluate(
            f"[document.title, document.body.innerText, {root}.outerHTML, {root}.scrollWidth - innerWidth]"
        )
        urls = [event["request"]["url"] for event in self._seen("Network.requestWillBeSent")]
        complaints = [event["entry"]["text"] for event in self._seen("Log.entryAdded")]
        self._events.clear()
        return Loaded(*shown, [url for url in urls if not url.startswith("data:")], complaints)

    def evaluate(self, expression):
        """The value of a JavaScript expression in the open page."""
        answer = self._call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def screenshot(self, path, height=None, scale=1):
        """Saves the open page as a PNG: all of it, or its first `height` pixels."""
        width, whole = self.evaluate("[innerWidth, document.documentElement.scrollHeight]")
        clip = {"x": 0, "y": 0, "width": width, "height": height or whole, "scale": scale}
        picture = self._call("Page.captureScreenshot", captureBeyondViewport=True, clip=clip)
        Path(path).write_bytes(base64.b64decode(picture["data"]))

    def _seen(self, method):
        return [event["params"] for event in self._events if event.get("method") == method]

    def _call(self, method, **params):
        request = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self._receive()).get("id") != request["id"]:
            self._events.append(message)
        assert "error" not in message, f"{method}: {message['error']}"
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], _SECONDS)[0], "Chromium does not answer"
            chunk = self._process.stdout.read(1 << 20)
            assert chunk, "Chromium has ended; see chromium.log"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
