"""The deployment files, as far as they can be checked without Docker or Kubernetes."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import typer
import yaml

from labelsieve import load_settings
from labelsieve.cli.main import app
from labelsieve.pipelines.flink.jvm import runner_for

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
CRD = ROOT.parent / "shared" / "flinkdeployment-crd.yml"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
MANIFESTS = [each for path in sorted(DEPLOY.glob("kubernetes/*")) for each in yaml.safe_load_all(path.read_text())]
[FLINK] = [each for each in MANIFESTS if each["kind"] == "FlinkDeployment"]
PODS = [each["spec"]["template"]["spec"] for each in MANIFESTS if each["kind"] == "Deployment"] + [
    FLINK["spec"]["podTemplate"]["spec"] | FLINK["spec"]["taskManager"]["podTemplate"]["spec"]
]
OUR_CONTAINERS = [each for pod in PODS for each in pod["containers"] if "args" in each]


def closed(schema):
    """A custom resource's schema lets a misspelt key pass unless it is told not to."""
    if not isinstance(schema, dict):
        return schema
    strict = {"additionalProperties": False} if "properties" in schema else {}
    return {name: closed(value) for name, value in schema.items()} | strict


def test_the_compose_file_fits_its_schema_publishes_on_loopback_and_mounts_real_files():
    check = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"]
    subprocess.run([*check, DEPLOY / "compose.yaml"], check=True)
    assert all(port.startswith("127.0.0.1:") for each in SERVICES.values() for port in each.get("ports", []))
    mounts = [mount.split(":")[0] for each in SERVICES.values() for mount in each.get("volumes", [])]
    assert [mount for mount in mounts if mount.startswith(".") and not (DEPLOY / mount).exists()] == []


def test_the_workers_share_a_network_that_outlives_a_crash_of_the_task_manager():
    [mode] = {SERVICES[name].get("network_mode") for name in ("workers", "taskmanager")}
    assert SERVICES[mode.removeprefix("service:")]["entrypoint"] == ["sleep", "infinity"]


def test_the_manifests_fit_the_schemas_of_kubernetes():
    pods = [{"apiVersion": "v1", "kind": "Pod", "spec": pod} for pod in PODS]
    for manifest in [each for each in MANIFESTS if each is not FLINK] + pods:
        kubernetes_validate.validate(manifest, "1.31", strict=True)


@pytest.mark.skipif(not CRD.exists(), reason="the Flink Kubernetes Operator's CRD is not beside the checkout")
def test_the_flink_deployment_fits_the_operators_schema():
    [version] = yaml.load(CRD.read_text(), yaml.CSafeLoader)["spec"]["versions"]
    schema = closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    assert FLINK["apiVersion"].endswith(version["name"])
    jsonschema.Draft4Validator(schema).validate(FLINK["spec"])
    assert not jsonschema.Draft4Validator(schema).is_valid(FLINK["spec"] | {"taskManager": {"replica": 2}})


def test_no_pod_runs_as_root_and_secrets_come_from_a_secret():
    assert all(pod["securityContext"]["runAsNonRoot"] and pod["enableServiceLinks"] is False for pod in PODS)
    assert all({"secretRef": {"name": "labelsieve"}} in each["envFrom"] for each in OUR_CONTAINERS)
    assert not re.search("password|ledger", str(MANIFESTS), re.IGNORECASE)
    stages = (DEPLOY / "Dockerfile").read_text().split("\nFROM ")[1:]
    assert [re.findall(r"^USER (\w+)", stage, re.MULTILINE)[-1] for stage in stages] == ["9999", "9999"]


def test_the_commands_and_variables_are_ones_that_labelsieve_takes(monkeypatch):
    commands = typer.main.get_command(app).commands
    ours = [each for each in SERVICES.values() if "build" in each]
    for name, *arguments in [each["command"] for each in ours] + [each["args"] for each in OUR_CONTAINERS]:
        left = commands[name].make_context(name, arguments).args
        assert {flag.split("=")[0] for flag in left} <= {"--flink_master", "--parallelism"}
    for variables in [ours[0]["environment"], *(each["data"] for each in MANIFESTS if each["kind"] == "ConfigMap")]:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        assert load_settings().bootstrap_servers == variables["LABELSIEVE_BOOTSTRAP_SERVERS"]


def test_the_images_match_the_package_and_the_runner():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    sent = re.findall(r"^!(.+)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    assert set(project["tool"]["hatch"]["build"]["only-include"]) <= set(sent)
    assert {each["image"].split(":")[1] for each in OUR_CONTAINERS} == {project["project"]["version"]}
    flink = re.search(r"flink-([\d.]+):", runner_for())[1]
    assert SERVICES["taskmanager"]["image"] == FLINK["spec"]["image"]
    assert FLINK["spec"]["image"].startswith(f"flink:{flink}.")


def test_the_worker_image_has_the_extras_for_s3_and_video_at_their_locked_versions():
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    offered = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert {"postgres", "s3", "video"} <= set(re.search("ARG EXTRAS=(.+)", dockerfile)[1].split(",")) <= set(offered)
    locks = re.findall(r"--constraint /source/(\S+)", dockerfile)
    assert set(locks) == {path.name for path in ROOT.glob("*.lock")}
    assert {f"!{name}" for name in locks} <= set((DEPLOY / "Dockerfile.dockerignore").read_text().splitlines())
