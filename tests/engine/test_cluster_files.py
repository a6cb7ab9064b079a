"""The cloud files, checked offline against the schemas of those who read them. None of their commands is run."""

import copy
import json
import os
import re
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import botocore.session
import jsonschema
import kubernetes_validate
import pytest
import yaml
from botocore.exceptions import ParamValidationError
from botocore.validate import validate_parameters
from moto.utilities.utils import load_resource
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler._private.util import prepare_config, validate_config

from rebe_core.config.schema import ResourceConfig
from rebe_core.engine.on_ray.machines import node_of, node_types_of
from rebe_core.engine.planning.resources import choose_device, place
from tests.engine.test_resources import requirements

ROOT = Path(__file__).parents[2]
GUIDE = ROOT / "cluster/README.md"
DOCKERFILE = ROOT / "cluster/Dockerfile"
CLOUDS = ["aws", "gcp"]
CLUSTERS = [*CLOUDS, "rayjob"]
KUBERNETES = "1.33"
GPU_GB = {"L4": 24, "A100-80G": 80}
LLAMA_70B_GB = 138


def text(name):
    return (ROOT / f"cluster/{name}.yaml").read_text()


def launcher(cloud):
    """The file as `ray up` sees it, with Ray's defaults merged in."""
    return prepare_config(yaml.safe_load(text(cloud)))


def documents():
    return {document["kind"]: document for document in yaml.safe_load_all(text("rayjob"))}


def ray_cluster():
    return documents()["RayJob"]["spec"]["rayClusterSpec"]


def pod_templates():
    """The head's comes first."""
    cluster = ray_cluster()
    return [group["template"] for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])]


def node_types(name):
    """The head's type and the workers' types, as the autoscaler sees them."""
    if name == "rayjob":
        resource = {"metadata": {"name": "rebe", "namespace": "default"}, "spec": ray_cluster()}
        config = _derive_autoscaling_config_from_ray_cr(resource)
    else:
        config = launcher(name)
    types = config["available_node_types"]
    return types.pop(config["head_node_type"]), list(types.values())


@pytest.mark.parametrize("name", ["aws", "gcp", "rayjob"])
def test_a_job_on_the_bare_head_chooses_gpus_and_finds_room_for_70b(name):
    resource = {"metadata": {"name": "rebe", "namespace": "default"}, "spec": ray_cluster()}
    config = _derive_autoscaling_config_from_ray_cr(resource) if name == "rayjob" else launcher(name)
    nodes = [node_of(*kind) for kind in node_types_of(config)]
    assert choose_device("auto", nodes) == "cuda"
    placements = [place(requirements(model), ResourceConfig(), nodes) for model in ("Llama-2-7b", "Llama-2-70b")]
    assert [(one.actors, one.ranks, one.accelerator) for one in placements] == [(4, 1, "L4"), (4, 2, "A100-80G")]


def machines(cloud):
    return [kind["node_config"] for kind in launcher(cloud)["available_node_types"].values()]


def gpu_name(kind):
    (name,) = [key.split(":")[1] for key in kind["resources"] if key.startswith("accelerator_type:")]
    return name


def misspelt(document, *path):
    """A copy in which the key at the end of the path has lost its last letter."""
    parent = changed = copy.deepcopy(document)
    for step in path[:-1]:
        parent = parent[step]
    parent[path[-1][:-1]] = parent.pop(path[-1])
    return changed


def parses(script):
    return subprocess.run(["bash", "-n"], input=script, text=True, capture_output=True).returncode == 0


def docker_parser():
    """Docker's own parser. It is compiled Go, so it is installed on x86-64 Linux only."""
    return pytest.importorskip("dockerfile")


def instructions(name):
    return [line.value for line in docker_parser().parse_file(str(DOCKERFILE)) if line.cmd.upper() == name]


def image_environment():
    return {name: value for words in instructions("ENV") for name, value in zip(words[::2], words[1::2], strict=True)}


@pytest.mark.parametrize("cloud", CLOUDS)
def test_launcher_files_follow_rays_schema(cloud):
    config = launcher(cloud)
    validate_config(config)
    for path in [("auth_mode",), ("docker", "run_options"), ("available_node_types", "gpu-8", "min_workers")]:
        with pytest.raises(jsonschema.ValidationError):
            validate_config(misspelt(config, *path))


def test_aws_machines_are_valid_requests_to_ec2():
    shape = botocore.session.get_session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for machine in machines("aws"):
        request = {**machine, "MinCount": 1, "MaxCount": 1}  # Ray adds the counts.
        validate_parameters(request, shape)
        assert machine["InstanceType"] in shape.members["InstanceType"].enum
        with pytest.raises(ParamValidationError):
            validate_parameters(misspelt(request, "BlockDeviceMappings", 0, "Ebs", "VolumeSize"), shape)


def test_aws_workers_declare_what_ec2_says_they_have():
    catalogue = load_resource("ec2/resources/instance_types.json")  # moto's copy of EC2's DescribeInstanceTypes.
    for worker in node_types("aws")[1]:
        described = catalogue[worker["node_config"]["InstanceType"]]
        (gpus,) = described["GpuInfo"]["Gpus"]
        assert worker["resources"]["CPU"] == described["VCpuInfo"]["DefaultVCpus"]
        assert worker["resources"]["GPU"] == gpus["Count"]
        assert gpu_name(worker).startswith(gpus["Name"])
        assert gpus["MemoryInfo"]["SizeInMiB"] / 1024 == pytest.approx(GPU_GB[gpu_name(worker)], rel=0.1)
        assert "spot" in described["SupportedUsageClasses"]


def compute_engine_schema():
    """Google's discovery document is JSON Schema, but for its references and for allowing unknown keys."""

    def converted(node):
        if "$ref" in node:
            return {"$ref": f"#/$defs/{node['$ref']}"}
        schema = {key: node[key] for key in ("type", "enum") if node.get(key, "any") != "any"}
        if "properties" in node:
            schema["properties"] = {name: converted(child) for name, child in node["properties"].items()}
            schema["additionalProperties"] = False
        return schema | {key: converted(node[key]) for key in ("items", "additionalProperties") if key in node}

    discovery = json.loads((files("googleapiclient") / "discovery_cache/documents/compute.v1.json").read_text())
    return {"$ref": "#/$defs/Instance", "$defs": {name: converted(node) for name, node in discovery["schemas"].items()}}


def test_gcp_machines_are_valid_compute_engine_instances():
    validator = jsonschema.Draft202012Validator(compute_engine_schema())
    for machine in machines("gcp"):
        validator.validate(machine)
        assert not validator.is_valid(misspelt(machine, "disks", 0, "initializeParams", "sourceImage"))
        assert not validator.is_valid({**machine, "scheduling": {"provisioningModel": "CHEAP"}})


def test_volumes_and_pods_follow_kubernetes_schemas():
    volumes = [document for kind, document in documents().items() if kind != "RayJob"]
    pods = [{"apiVersion": "v1", "kind": "Pod", **template} for template in pod_templates()]
    for document in volumes + pods:
        kubernetes_validate.validate(document, KUBERNETES, strict=True)
    for wrong in misspelt(volumes[0], "spec", "accessModes"), misspelt(pods[1], "spec", "containers", 0, "resources"):
        with pytest.raises(kubernetes_validate.ValidationError):
            kubernetes_validate.validate(wrong, KUBERNETES, strict=True)


def test_the_rayjob_follows_kuberays_types():
    validator = jsonschema.Draft202012Validator(yaml.safe_load((ROOT / "tests/schemas/rayjob.yaml").read_text()))
    job = documents()["RayJob"]
    validator.validate(job)
    assert not validator.is_valid(misspelt(job, "spec", "entrypoint"))
    assert not validator.is_valid(misspelt(job, "spec", "rayClusterSpec", "workerGroupSpecs", 1, "replicas"))


def test_the_rayjob_runs_the_bare_script_on_the_images_ray():
    assert documents()["RayJob"]["spec"]["entrypoint"] == "python sweeps/bias_amplification.py"
    assert f"ray=={ray_cluster()['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()
    assert ray_cluster()["enableInTreeAutoscaling"]


@pytest.mark.parametrize("name", CLUSTERS)
def test_the_head_takes_no_model_and_gpu_workers_start_from_zero(name):
    head, workers = node_types(name)
    assert head["resources"]["CPU"] == head["resources"].get("GPU", 0) == 0
    for worker in workers:
        assert worker["min_workers"] == 0 < worker["max_workers"]
        assert worker["resources"]["CPU"] > worker["resources"]["GPU"]
    gpu_gb = {worker["resources"]["GPU"]: GPU_GB[gpu_name(worker)] for worker in workers}
    assert gpu_gb.keys() == {1, 8}
    assert 8 * gpu_gb[8] > 1.2 * LLAMA_70B_GB


def test_only_the_workers_are_spot_machines():
    aws = [machine.get("InstanceMarketOptions") == {"MarketType": "spot"} for machine in machines("aws")]
    gcp = [machine.get("scheduling", {}).get("provisioningModel") == "SPOT" for machine in machines("gcp")]
    gke = [pod["spec"].get("nodeSelector", {}).get("cloud.google.com/gke-spot") == "true" for pod in pod_templates()]
    assert aws == gcp == gke == [False, True, True]


def test_no_port_is_open_to_the_world():
    for config in map(launcher, CLOUDS):
        assert config["auth_mode"] == "token"
        assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1].split()
        assert "0.0.0.0" not in json.dumps(config)
        assert "security_group" not in config["provider"]
    assert all(machine["SecurityGroupIds"] for machine in machines("aws"))

    cluster = ray_cluster()
    assert documents().keys() == {"PersistentVolume", "PersistentVolumeClaim", "RayJob"}
    assert cluster["authOptions"]["mode"] == "token"
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert not re.search("enableIngress|hostNetwork|hostPort", json.dumps(cluster))
    assert not instructions("EXPOSE")


def test_the_image_keeps_what_must_last_on_the_shared_volume():
    environment = image_environment()
    for name in ("HF_HOME", "REBE_RUNS", "MLFLOW_TRACKING_URI"):
        assert environment[name].removeprefix("sqlite:///").startswith("/mnt/rebe/")
    assert environment["HF_TOKEN_PATH"] == "/run/hf/token"


@pytest.mark.parametrize("cloud", CLOUDS)
def test_launched_containers_get_the_volume_the_token_and_the_checkout(cloud):
    config = launcher(cloud)
    assert {"--volume /mnt/rebe:/mnt/rebe", "--volume /run/hf:/run/hf:ro"} <= set(config["docker"]["run_options"])
    assert any(option.startswith("--shm-size") for option in config["docker"]["worker_run_options"])
    on_the_host = "\n".join(config["initialization_commands"])
    assert re.search(r"mount -t nfs .* /mnt/rebe", on_the_host)
    assert re.search(r"rebe-hf-token .*\| sudo tee /run/hf/token > /dev/null", on_the_host)
    # Ray gives an identity to the head only, and a worker without one could not fetch the token.
    identity = {"aws": "IamInstanceProfile", "gcp": "serviceAccounts"}[cloud]
    assert all(identity in worker["node_config"] for worker in node_types(cloud)[1])

    ((checkout,),) = instructions("WORKDIR")
    assert config["head_start_ray_commands"][-1].startswith(f"cd {checkout} && ")
    assert config["head_setup_commands"] == config["worker_setup_commands"] == []


def test_pods_get_the_volume_the_token_and_shared_memory():
    claim = documents()["PersistentVolumeClaim"]
    assert claim["spec"]["accessModes"] == ["ReadWriteMany"]
    assert documents()["PersistentVolume"]["spec"]["persistentVolumeReclaimPolicy"] == "Retain"
    for pod in pod_templates():
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        at = {mount["mountPath"]: volumes[mount["name"]] for mount in pod["spec"]["containers"][0]["volumeMounts"]}
        assert at["/mnt/rebe"]["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
        assert at["/run/hf"]["secret"]["secretName"] == "rebe-hf-token"
        assert at["/dev/shm"]["emptyDir"]["medium"] == "Memory"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="DeepSpeed is installed on Linux only")
def test_deepspeed_imports_beside_a_gpu_without_the_nvcc_that_the_image_lacks(tmp_path):
    program = """
import types, torch
from transformers import LlamaForCausalLM
torch.cuda.is_available, torch.cuda.device_count, torch.cuda.current_device = lambda: True, lambda: 2, lambda: 0
torch.cuda.get_device_properties = lambda *_: types.SimpleNamespace(major=8, minor=0)
from rebe_core.models.local.tensor_parallel import import_deepspeed
deepspeed = import_deepspeed("cuda")
from deepspeed.module_inject.layers import LinearAllreduce
print(deepspeed.get_accelerator().device_name(), deepspeed.ops.__compatible_ops__["fused_adam"])
"""
    variables = os.environ | {"CUDA_HOME": str(tmp_path), "DS_ACCELERATOR": "cuda"}
    printed = subprocess.check_output([sys.executable, "-c", program], text=True, env=variables)
    assert printed.splitlines()[-1].startswith("cuda ")
    assert not any("nvcc" in script for (script,) in instructions("RUN"))


def test_no_token_is_written_down():
    for content in (*map(text, CLUSTERS), DOCKERFILE.read_text(), GUIDE.read_text()):
        assert not re.search(r"hf_[A-Za-z0-9]{20}|\bHF_TOKEN\b", content)


def test_the_dockerfile_parses_and_copies_what_exists():
    parser = docker_parser()

    def unknown(content):
        """The parser lets an unknown instruction through."""
        return {line.cmd.lower() for line in parser.parse_string(content)} - set(parser.all_cmds())

    assert not unknown(DOCKERFILE.read_text())
    assert unknown(DOCKERFILE.read_text().replace("WORKDIR", "WORKDI")) == {"workdi"}

    sources = {source for words in instructions("COPY") for source in words[:-1]}
    assert {"rebe_core", "sweeps"} <= sources
    assert all((ROOT / source).exists() for source in sources)
    assert sources == set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))


def test_shell_commands_parse():
    scripts = [script for (script,) in instructions("RUN")]
    scripts += re.findall(r"```sh\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    for config in map(launcher, CLOUDS):
        scripts += [command for key, commands in config.items() if key.endswith("_commands") for command in commands]
    assert [script for script in scripts if not parses(script)] == []
    assert not parses("true || { false }")


def test_the_guide_fills_in_every_placeholder():
    placeholders = set(re.findall(r"__[A-Z]+__", "".join(map(text, CLUSTERS))))
    assert placeholders == set(re.findall(r"s\|(__[A-Z]+__)\|", GUIDE.read_text()))
