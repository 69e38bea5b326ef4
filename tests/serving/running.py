"""The real service on a loopback port, in a thread or in a process, and a browser to visit it."""

import os
import re
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import httpx
import pytest
import uvicorn

from spl_uad_hf.serving.app import create_app
from spl_uad_hf.serving.settings import Limits, listen

TOKEN = "a-made-up-token-for-tests"


@contextmanager
def serving(detector, token=None, **limits):
    """Yield a client of a service that runs in this process."""
    server = uvicorn.Server(uvicorn.Config(create_app(detector, token, Limits(**limits)), log_config=None))
    with listen("127.0.0.1", 0, token) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with client_of(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def serving_process(arguments, environment):
    return serving_command([sys.executable, *arguments], environment)


@contextmanager
def serving_command(command, environment):
    """Run a command that ends in `spl-uad serve --port 0`. Yield the process and a client."""
    inherited = {name: value for name, value in os.environ.items() if name not in ("HF_HUB_CACHE", "SPL_UAD_TOKEN")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=inherited | environment, **pipes) as process:
        try:
            log = ""
            while not (address := re.search(r"Serving on (\S+)", log)):
                line = process.stderr.readline()
                assert line, log
                log += line
            with client_of(address[1]) as client:
                yield process, client
        finally:
            process.kill()


def client_of(url):
    return httpx.Client(base_url=url, timeout=60, trust_env=False, verify=False)  # Plain HTTP: load no certificates.


def post(client, content, name="face.png", headers=None, **fields):
    return client.post("/v1/predict", files={"file": (name, content)}, data=fields, headers=headers)


def attempt(client, files, **fields):
    files = [("file", (f"upload{number}", content)) for number, content in enumerate(files)]
    return client.post("/v1/attempt", files=files, data=fields)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def chromium(*options):
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("The page is tested in Chromium, which is not on PATH.")
    playwright = pytest.importorskip("playwright.sync_api")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with playwright.sync_playwright() as driver:
        # Without its sandbox only as root, where the sandbox cannot start.
        yield driver.chromium.launch(
            executable_path=program, args=[*quiet, *options], chromium_sandbox=os.getuid() != 0
        )
