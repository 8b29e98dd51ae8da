import ssl

from worker.broker import _celery_app


def test_tls_verifies_the_certificate():
    assert _celery_app("rediss://127.0.0.1:1/0").connection_for_write().ssl["ssl_cert_reqs"] == ssl.CERT_REQUIRED


def test_another_programs_broker_is_not_taken(monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", "redis://127.0.0.1:2/9")
    app = _celery_app("redis://127.0.0.1:1/0")
    assert (app.connection_for_write().port, app.connection_for_read().port) == (1, 1)
