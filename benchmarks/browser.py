"""A headless Chromium or Firefox from PATH, which makes no requests of its own."""

import contextlib
import os
import shutil
from collections.abc import Iterator

from playwright.sync_api import Browser, sync_playwright

PROGRAMS = {"chromium": ("chromium", "chromium-browser"), "firefox": ("firefox-esr", "firefox")}
_QUIET_CHROMIUM = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
)
# Playwright's own preferences turn off telemetry, updates and safe browsing.
_QUIET_FIREFOX: dict[str, str | float | bool] = {
    "app.normandy.enabled": False,
    "browser.region.network.url": "",
    "dom.push.connection.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
}
# One page of one site needs no spare processes, and nobody watches it scroll.
_LEAN_FIREFOX: dict[str, str | float | bool] = {
    "browser.newtab.preload": False,
    "dom.ipc.keepProcessesAlive.file": 1,
    "dom.ipc.processPrelaunch.enabled": False,
    "fission.autostart": False,
    "general.smoothScroll": False,
    "ui.prefersReducedMotion": 1,
}
# Firefox then accepts that settings server, and stops rather than connect to another host.
_OFFLINE_FIREFOX = {"MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"}
# Resolves once the page has been laid out and painted.
PAINTED = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def find_browser(name: str) -> str | None:
    return next(filter(None, map(shutil.which, PROGRAMS[name])), None)


@contextlib.contextmanager
def launch_browser(name: str) -> Iterator[Browser]:
    path = find_browser(name)
    with sync_playwright() as playwright:
        if name == "chromium":
            browser = playwright.chromium.launch(executable_path=path, args=_QUIET_CHROMIUM)
        else:
            # This channel drives an unpatched Firefox, over WebDriver BiDi.
            browser = playwright.firefox.launch(
                channel="moz-firefox",
                executable_path=path,
                firefox_user_prefs=_QUIET_FIREFOX | _LEAN_FIREFOX,
                env={**os.environ, **_OFFLINE_FIREFOX},
            )
        with contextlib.closing(browser):
            yield browser
