import logging
import threading

from histograde.execution.progress import reminding


def test_a_long_wait_is_not_silent(monkeypatch, caplog):
    monkeypatch.setattr("histograde.execution.progress.SECONDS_BETWEEN_REMINDERS", 0.001)
    asked = threading.Event()
    with caplog.at_level(logging.INFO, "histograde"), reminding(lambda: asked.set() or "Still training"):
        assert asked.wait(60)
    assert "Still training" in caplog.text
