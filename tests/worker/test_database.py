from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from nasa import OptionError
from worker.errors import StoreError
from worker.settings import Settings, read_settings
from worker.store import Store
from worker.store.tables import metadata


def test_the_migrations_make_the_tables_that_the_code_uses(store):
    with store.database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_stores_can_open_one_new_home_together(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        stores = list(pool.map(lambda _: Store(Settings(home=tmp_path / "100% new")), range(4)))
    assert all(store.database.answers() for store in stores)


def test_a_database_of_a_newer_release_is_refused(store):
    with store.database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '999'")
    with pytest.raises(StoreError, match="newer release"):
        Store(store.settings)


def test_a_home_that_is_a_file_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="Set NASA_HOME"):
        Store(Settings(home=tmp_path / "file"))


def test_a_bad_setting_is_named(monkeypatch):
    monkeypatch.setenv("NASA_LEASE_SECONDS", "soon")
    with pytest.raises(OptionError, match="NASA_LEASE_SECONDS"):
        read_settings()


def test_the_default_home_is_under_the_users(monkeypatch, tmp_path):
    monkeypatch.delenv("NASA_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert read_settings().home == tmp_path / ".local/share/nasa-align"


def test_a_sweep_removes_only_abandoned_scratch_folders(store):
    with store.files.scratch() as live:
        dead = live.with_name("abandoned")
        dead.mkdir()
        store.files.sweep()
        assert (live.exists(), dead.exists()) == (True, False)
    assert not live.exists()
