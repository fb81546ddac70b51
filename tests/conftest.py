import signal
import sys
import threading

import pytest

from fitling.engines.native import target

# A shell starts its background jobs deaf to Ctrl-C, and some tests run until they hear it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FITLING_CACHE", str(tmp_path_factory.mktemp("compiled")))
        yield


@pytest.fixture(params=[None, 32, 16], ids=["host", "256-bit", "128-bit"])
def vector_width(request, monkeypatch):
    """Runs a test with the host's vectors, and with narrower ones."""
    if request.param:
        narrow = target.host().narrowed(request.param)
        monkeypatch.setattr(target, "host", lambda: narrow)


@pytest.fixture
def attentive(monkeypatch):
    """Python drops a Ctrl-C that lands in a finalizer or a collector's callback. Press again."""
    usual, presses = sys.unraisablehook, []

    def press_again(dropped):
        if dropped.exc_type is not KeyboardInterrupt:
            return usual(dropped)
        listener = threading.main_thread().ident
        presses.append(threading.Timer(0.05, signal.pthread_kill, [listener, signal.SIGINT]))
        return presses[-1].start()

    monkeypatch.setattr(sys, "unraisablehook", press_again)
    yield
    for press in presses:
        press.cancel()
