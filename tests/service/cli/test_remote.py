from types import SimpleNamespace

from nasa.client import Client, ServiceError
from tests.processes import BackgroundCommand, Service
from tests.servers import free_port


def test_a_run_on_a_server_prints_and_writes_what_a_local_one_does(cli, service, tiny, rows_file, tmp_path):
    flags = ["align", tiny, "--data", rows_file, "--out", tmp_path / "delta", "--template", "true-false", "--epochs", 1]
    flags += ["--method", "joint", "--keep-unusable"]
    remote = cli(*flags, "--json", "--server", service.url).json
    decide = ["decide", tiny, "--delta", tmp_path / "delta", "--question", "Is it?"]
    assert cli(*decide, "--server", service.url).out == cli(*decide).out != ""
    assert remote == cli(*flags, "--json").json


def test_a_failed_job_or_a_lost_server_is_one_message(cli, service, tmp_path):
    for url, words in [
        (service.url, "has no config.json"),
        (f"http://127.0.0.1:{free_port()}", "Cannot reach"),
        ("x", "must look like"),
    ]:
        run = cli("score", tmp_path, "--server", url)
        assert (run.status, run.out, "Traceback" in run.err) == (2, "", False)
        assert words in run.err


def test_a_cancelled_ci_run_cancels_its_job(tmp_path, tiny):
    no_worker = {"broker_url": f"redis://127.0.0.1:{free_port()}"}
    with (
        Service(tmp_path, **no_worker) as idle,
        BackgroundCommand(tmp_path / "out", "score", tiny, "--server", idle.url) as run,
    ):
        run.wait_for_log("Waiting for a worker")
        assert run.stop() not in (0, 1)
        assert [job["status"] for job in idle.http.get("/v1/jobs").json()["data"]] == ["cancelled"]


def test_the_encoding_goes_with_every_upload_and_not_with_the_job(cli, tiny, rows_file, tmp_path, monkeypatch):
    uploads, jobs = [], []

    def upload(_, path, **form):
        uploads.append(form)
        return SimpleNamespace(id="dataset-1")

    def submit(_, type, model, dataset, options):
        jobs.append(options)
        raise ServiceError("Stopped here.", "test")

    monkeypatch.setattr(Client, "upload", upload)
    monkeypatch.setattr(Client, "submit", submit)
    files = ["--data", rows_file, "--test", rows_file, "--harm-data", rows_file, "--out", tmp_path / "delta"]
    reading = ["--encoding", "cp1250", "--columns", "question=Q", "--labels", "a=yes"]
    assert "Stopped here" in cli("align", tiny, *files, *reading, "--server", f"http://127.0.0.1:{free_port()}").err
    whole = {"columns": "question=Q", "encoding": "cp1250", "labels": "a=yes", "model": str(tiny)}
    assert uploads == [whole, whole, {"encoding": "cp1250"}]
    assert not {"columns", "encoding"} & set(jobs[0])


def test_a_service_reads_a_file_in_the_given_encoding(cli, service, tiny, tmp_path):
    (tmp_path / "rows.csv").write_text("id,question\nжжж,Is it?\n", encoding="koi8-r")
    flags = ["--data", tmp_path / "rows.csv", "--encoding", "koi8-r", "--server", service.url, "--json"]
    assert cli("decide", tiny, *flags).json["answers"][0]["id"] == "жжж"


def test_an_alias_with_a_layout_reads_a_file_as_a_local_run_does(cli, service, tiny, layout_files, layout_delta):
    (id_, file), flags = layout_delta, ["--data", layout_files[1], "--dtype", "float32", "--limit", 8, "--json"]
    service.http.put("/v1/aliases/with-layout", json={"target": id_}).raise_for_status()
    assert (
        "--labels 'kept=yes,made up=no'"
        in cli("score", tiny, "--template", layout_files[0], *flags, "--server", service.url).err
    )
    remote = cli("score", "with-layout", *flags, "--server", service.url).json
    local = cli("score", tiny, "--delta", file, *flags).json
    assert [remote[key] for key in ("data_hash", "warnings")] == [local[key] for key in ("data_hash", "warnings")]


def test_a_jobs_rows_are_listed_filtered_and_compared(cli, service, aligned):
    with Client(service.url) as client:
        job = client.delta(aligned["delta"]).job
        page = client.rows(job)
        unsure = client.rows(job, "unsure", "Is", against=job, offset=1)
    command = ["jobs", "rows", job, "--server", service.url]
    shown = cli(*command).out
    assert f"{page.counts.all} of {page.counts.all} rows" in shown
    assert all(row.texts["question"] in shown for row in page.data)
    flags = ["--show", "unsure", "--search", "Is", "--against", job, "--offset", 1]
    assert cli(*command, *flags, "--json").json == unsure.model_dump(mode="json")
    assert "other_answer" in cli(*command, *flags).out
    assert "0 of 0 rows" in cli(*command, "--search", "absent").out
    assert "needs --against" in cli(*command, "--show", "different").err
    missing = cli("jobs", "rows", "job-0", "--server", service.url)
    assert (missing.status, "There is no job" in missing.err) == (2, True)
