"""Drives a headless Chromium through its DevTools pipe, with no port open and no host reachable."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

ARROWS = {"ArrowLeft": 37, "ArrowUp": 38, "ArrowRight": 39, "ArrowDown": 40}


class Chromium:
    """One tab. `events` collects what it logs, throws and requests."""

    def __init__(self, program: str, profile: Path) -> None:
        flags = [
            "--headless",
            "--remote-debugging-pipe",
            f"--user-data-dir={profile}",
            "--window-size=1400,1400",
            "--disable-gpu",
            "--disable-background-networking",
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ]
        if sys.platform == "linux" and os.geteuid() == 0:
            flags.append("--no-sandbox")  # it has no sandbox for root, as in a container
        # The browser reads descriptor 3 and writes to 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *flags]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.events: list[dict[str, Any]] = []
        self.unread = b""
        self.header: dict[str, Any] = {"id": 0}
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self.header |= self.call("Target.attachToTarget", targetId=target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def close(self) -> None:
        self.process.communicate(b'{"id": 0, "method": "Browser.close"}\0')

    def receive(self) -> dict[str, Any]:
        assert self.process.stdout
        while b"\0" not in self.unread:
            more = self.process.stdout.read(1 << 16)
            if not more:
                raise RuntimeError("the browser has ended")
            self.unread += more
        text, self.unread = self.unread.split(b"\0", 1)
        message: dict[str, Any] = json.loads(text)
        if "method" in message:
            self.events.append(message)
        if message.get("method") == "Page.javascriptDialogOpening":
            raise RuntimeError("the page opened a dialog")
        return message

    def call(self, method: str, **parameters: object) -> dict[str, Any]:
        assert self.process.stdin
        self.header["id"] += 1
        self.process.stdin.write(json.dumps(self.header | {"method": method, "params": parameters}).encode())
        self.process.stdin.write(b"\0")
        while (reply := self.receive()).get("id") != self.header["id"]:
            pass
        if "error" in reply:
            raise RuntimeError(f"{method}: {reply['error']}")
        return dict(reply["result"])

    def open(self, url: str) -> None:
        self.events.clear()
        self.call("Page.navigate", url=url)
        while not any(event["method"] == "Page.loadEventFired" for event in self.events):
            self.receive()
        self.value("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def value(self, expression: str) -> Any:
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        if "exceptionDetails" in reply:
            raise RuntimeError(f"{expression}: {reply['result']}")
        return reply["result"].get("value")

    def each(self, selector: str, member: str = "textContent") -> list[Any]:
        return list(
            self.value(f"[...document.querySelectorAll({json.dumps(selector)})].map((e) => e.{member})")
        )

    def hover(self, selector: str, across: float = 0.5, down: float = 0.5) -> dict[str, float]:
        element = f"document.querySelector({json.dumps(selector)})"
        box = self.value(
            f"{element}.scrollIntoView({{block: 'center'}}), {element}.getClientRects()[0].toJSON()"
        )
        place = {"x": box["x"] + across * box["width"], "y": box["y"] + down * box["height"]}
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **place)
        return place

    def click(self, selector: str, across: float = 0.5, down: float = 0.5) -> None:
        place = self.hover(selector, across, down)
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def press(self, arrow: str) -> None:
        for kind in ("rawKeyDown", "keyUp"):
            self.call("Input.dispatchKeyEvent", type=kind, key=arrow, windowsVirtualKeyCode=ARROWS[arrow])

    def select(self, selector: str, option: str) -> None:
        menu = f"document.querySelector({json.dumps(selector)})"
        self.value(f"{menu}.value = {json.dumps(option)}, {menu}.dispatchEvent(new Event('change'))")
