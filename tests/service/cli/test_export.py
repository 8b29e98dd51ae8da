import json

from safetensors.numpy import load_file


def test_an_export_through_a_service_is_the_local_one(cli, service, aligned, delta_file, tmp_path):
    shared = ["--format", "peft", "--dtype", "float32", "--limit", 4, "--json"]
    here = cli("export", delta_file, "--out", tmp_path / "here", *shared).json
    there = cli("export", aligned["delta"], "--out", tmp_path / "there", "--server", service.url, *shared).json
    assert (here["path"], there["path"]) == (str(tmp_path / "here"), str(tmp_path / "there"))
    assert max(report["fidelity"]["max_logit_difference"] for report in (here, there)) < 1e-3
    local, remote = (load_file(tmp_path / name / "adapter_model.safetensors") for name in ("here", "there"))
    assert local
    assert all((local[name] == remote[name]).all() for name in local | remote)
    assert json.loads((tmp_path / "there/nasa.json").read_text())["calibration"] == aligned["calibration"]

    job = next(job["id"] for job in service.http.get("/v1/jobs").json()["data"] if job["type"] == "export")
    assert "LoRA adapter" in service.http.get(f"/v1/jobs/{job}/report").text
    stored = service.log.parent / "files/exports" / job
    assert stored.exists()
    service.http.delete(f"/v1/jobs/{job}")
    assert not stored.exists()
