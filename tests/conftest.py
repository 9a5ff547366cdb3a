import ipaddress
import socket

import pytest


@pytest.fixture(autouse=True)
def cache_dir(tmp_path_factory, monkeypatch):
    """Give each test its own cache directory."""
    directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("PORTEXPLAIN_CACHE_DIR", str(directory))
    return directory


@pytest.fixture(autouse=True, scope="session")
def isolate_environment(tmp_path_factory):
    """Block non-loopback connections, and keep wider-scoped fixtures out of the user's cache."""
    connect = socket.socket.connect

    def connect_loopback_only(self, address):
        if self.family != socket.AF_UNIX and not _is_loopback(address[0]):
            raise RuntimeError(f"A test tried to reach {address[0]}")
        return connect(self, address)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket.socket, "connect", connect_loopback_only)
        patch.setenv("PORTEXPLAIN_CACHE_DIR", str(tmp_path_factory.mktemp("shared-cache")))
        patch.setenv("COLUMNS", "100")
        patch.delenv("PORTEXPLAIN_TRACEBACK", raising=False)
        yield


def _is_loopback(host):
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
