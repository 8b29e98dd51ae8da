import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from subprocess import PIPE, Popen

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext

from nasa import OptionError
from nasa.core.options import Reading
from tests.processes import environment
from worker.errors import StoreError
from worker.settings import Settings, read_settings
from worker.store import Store, database
from worker.store.job_rows import page_of_rows
from worker.store.tables import metadata


def differences(store):
    """Compare the database's tables, columns, defaults and indexes with those that the code uses."""

    def default_differs(_context, _found, column, default, *_):
        return (default is None) != (column.server_default is None)

    with store.database.read() as connection:
        context = MigrationContext.configure(connection, opts={"compare_server_default": default_differs})
        return compare_metadata(context, metadata)


def test_a_new_database_has_the_tables_that_the_code_uses(store):
    assert differences(store) == []


@pytest.mark.parametrize("version", "1234567")
def test_each_released_version_gets_the_tables_that_the_code_uses(tmp_path, database_url, version):
    with open_old_database(tmp_path, database_url, version) as store:
        assert differences(store) == []


def test_processes_that_start_together_migrate_once(tmp_path, database_url):
    code = (
        "import sys, worker.settings, worker.store; print(flush=True); sys.stdin.read(); "
        "sys.exit(not worker.store.Store(worker.settings.read_settings()).database.is_reachable())"
    )
    options = {"env": environment(home=tmp_path / "100% new", database_url=database_url), "stdin": PIPE, "stdout": PIPE}
    with ExitStack() as stack:
        processes = [stack.enter_context(Popen([sys.executable, "-c", code], **options)) for _ in range(4)]
        assert [process.stdout.readline() for process in processes] == [b"\n"] * 4
        for process in processes:
            process.stdin.close()
    assert [process.returncode for process in processes] == [0] * 4


def open_old_database(home, database_url, version, *inserts):
    """Make a database of an earlier version that holds some rows, and open it as a store."""
    settings, config = Settings(home=home, database_url=database_url), Config()
    config.set_main_option("script_location", str(Path(__file__).with_name("released_schemas")))
    with (engine := database._connect(settings)).begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, version)
        for insert in inserts:
            connection.exec_driver_sql(insert)
    engine.dispose()
    return closing(Store(settings))


def test_a_database_of_the_first_version_is_migrated_whole(tmp_path, database_url):
    insert = "INSERT INTO datasets VALUES ('d', 'rows', 2, 4, 'f', 9, '[]', 1)"
    with open_old_database(tmp_path, database_url, "1", insert) as store:
        assert (store.datasets.get("d").items, store.datasets.get("d").columns, store.aliases.all()) == (4, {}, [])


def test_a_dataset_of_version_3_keeps_its_columns_and_has_no_encoding(tmp_path, database_url):
    insert = "INSERT INTO datasets VALUES ('d', 'rows', 2, 4, 'f', 9, '[]', 1, '{}', 'question=ask')"
    with open_old_database(tmp_path, database_url, "3", insert) as store, store.database.read() as connection:
        assert (store.datasets.get("d").mapping, store.datasets.get("d").encoding) == ("question=ask", None)
        assert MigrationContext.configure(connection).get_current_revision() == "12"
        assert store.datasets.get("d").reading == Reading(columns="question=ask")


def test_version_7_keeps_its_traffic_and_hides_the_jobs_that_read_the_log(tmp_path, database_url):
    inserts = [
        "INSERT INTO traffic VALUES ('judge', '', 600, 10, 4, 2, 1, 0)",
        "INSERT INTO recent_traffic VALUES ('judge', '', 'yyn', 1)",
        "INSERT INTO datasets (id, name, rows, items, file, bytes, warnings, created_at) "
        "VALUES ('dataset-1', 'feedback on judge.jsonl', 2, 4, 'f', 9, '[]', 1)",
        *(
            "INSERT INTO jobs (id, type, priority, spec, served, status, attempts, token, events, created_at) "
            f"VALUES ('{id_}', '{kind}', 0, '{spec}', false, 'queued', 0, 0, 1, 1)"
            for id_, kind, spec in [
                ("a", "refit", "{}"),
                ("b", "align", '{"dataset": "dataset-1"}'),
                ("c", "score", "{}"),
            ]
        ),
    ]
    with open_old_database(tmp_path, database_url, "7", *inserts) as store:
        assert [store.jobs.is_from_log(id_) for id_ in "abc"] == [True, True, False]
        assert [(one.total, one.options, one.fallback) for one in store.traffic.periods(0, 600)] == [(10, 3, 0)]
        assert [(one.recent, one.past) for one in store.traffic.windows("judge")] == [("yyn", "")]


def test_the_rows_of_version_11_can_still_be_compared(store):
    with store.database.write() as connection:
        for statement in (
            "DROP INDEX ix_job_rows_job_loose_key_answer_label_confidence_repeat",
            "ALTER TABLE job_rows DROP COLUMN loose_key",
            "UPDATE alembic_version SET version_num = '11'",
            "INSERT INTO jobs (id, type, priority, spec, served, status, attempts, token, events, created_at) "
            "VALUES ('a', 'decide', 0, '{}', false, 'succeeded', 0, 0, 1, 1)",
            "INSERT INTO job_rows (job, number, key, fields, texts, repeat) VALUES ('a', 1, 'k', 'q', 'Is it?', false)",
        ):
            connection.exec_driver_sql(statement)
    with closing(Store(store.settings)) as upgraded:
        assert differences(upgraded) == []
        assert page_of_rows(upgraded.database, "a", "a", "all", "", 10, 0).counts.all == 1


def test_another_programs_table_is_left_alone(tmp_path, database_url):
    with pytest.raises(StoreError, match="already exists"):
        open_old_database(tmp_path, database_url, "base", "CREATE TABLE jobs (title TEXT)")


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
    with store.scratch.folder() as live:
        dead = Path(tempfile.mkdtemp(dir=live.parent))
        (foreign := live.with_name("my-notes")).mkdir()
        store.scratch.sweep()
        assert (live.exists(), dead.exists(), foreign.exists()) == (True, False, True)
    assert not live.exists()
