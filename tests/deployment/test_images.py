"""The checks of the deployment that need no Docker engine."""

import json
import os
import re
import shutil
import stat
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest
import yaml
from numba.core.caching import UserProvidedCacheLocator

from csilink.serving.addresses import Addresses
from support import ROOT, find_free_port, require_executable, run_process, skip_or_fail, wait_until


def test_compose_is_valid_and_publishes_on_loopback_only():
    output = run_process(
        require_executable("docker-compose"), "--profile=demo", "config", "--format=json", cwd=ROOT
    )
    services = json.loads(output.stdout)["services"]
    assert {name: service.get("profiles") for name, service in services.items()} == {
        "ue": None,
        "bs": None,
        "prometheus": None,
        "sender": ["demo"],
    }
    ports = {
        f"{name}:{port['target']}": port["host_ip"]
        for name, service in services.items()
        for port in service.get("ports", [])
    }
    assert set(ports.values()) == {"127.0.0.1"}
    jobs = yaml.safe_load((ROOT / "deploy/prometheus.yml").read_text())["scrape_configs"]
    scraped = {job["static_configs"][0]["targets"][0] for job in jobs}
    assert scraped | {services["ue"]["environment"]["CSILINK_BS"]} <= set(ports)
    assert "bs" in services["ue"]["depends_on"]
    for service in (services["ue"], services["bs"]):
        (mount,) = service["volumes"]
        assert (mount["source"], mount["read_only"]) == (str(ROOT / "bundles"), True)
        assert mount["target"] == service["environment"]["CSILINK_BUNDLES"]


class Image:
    """A Dockerfile's steps, replayed with each absolute path moved under `root`."""

    def __init__(self, dockerfile, root, python):
        self.environment = {"PATH": f"{python.parent}:/usr/bin:/bin"}
        self._root = root
        self.user = None
        allowed = (dockerfile.parent / ".dockerignore").read_text().split()
        lines = dockerfile.read_text().replace("\\\n", " ").splitlines()
        for line in lines:
            if not line or line.startswith("#"):
                continue
            instruction, _, arguments = line.partition(" ")
            arguments = re.sub(r"/opt/|/src|/tmp/", lambda match: f"{root}{match[0]}", arguments)
            if instruction == "WORKDIR":
                work_directory = Path(arguments)
                work_directory.mkdir(parents=True)
            elif instruction == "COPY" and not arguments.startswith("--from"):
                *sources, target = arguments.split()
                assert {f"!{source}" for source in sources} <= set(allowed)
                run_process("cp", "-r", *sources, work_directory / target, cwd=dockerfile.parent)
            elif instruction == "RUN":
                # Bytecode for every module of every package would only slow the install.
                environment = os.environ | self.environment | {"PIP_COMPILE": "false"}
                run_process("sh", "-c", arguments, cwd=work_directory, env=environment)
            elif instruction == "ENV":
                pairs = arguments.replace("$PATH", self.environment["PATH"]).split()
                self.environment |= dict(pair.split("=") for pair in pairs)
            elif instruction == "USER":
                self.user = int(arguments.split(":")[0])
            elif instruction == "HEALTHCHECK":
                self.health_check = json.loads(arguments.partition("CMD")[2])
            elif instruction == "CMD":
                self.command = json.loads(arguments)
            else:
                assert instruction in ("FROM", "EXPOSE", "COPY")
        shutil.rmtree(work_directory)
        (root / "tmp").mkdir()
        (root / "tmp").chmod(0o1777)
        (self.packages,) = root.glob("opt/*/lib/*/site-packages")
        # The replay installs no bytecode, and the image's user cannot write it beside the source.
        self.environment["PYTHONPYCACHEPREFIX"] = str(root / "tmp/bytecode")

    def copy_kernel_cache(self):
        """Copy the working tree's compiled kernels, which Numba uses if the source is the same."""
        cache_directory = Path(self.environment["NUMBA_CACHE_DIR"])
        cache_directory.mkdir()
        for cache_file in (ROOT / "shared").rglob("__pycache__/*.nb[ci]"):
            package = self.packages / cache_file.parent.parent.relative_to(ROOT / "shared")
            subpath = UserProvidedCacheLocator.get_suitable_cache_subpath(package / "__init__.py")
            (cache_directory / subpath).mkdir(exist_ok=True)
            shutil.copy(cache_file, cache_directory / subpath)
        run_process("chmod", "-R", "a+rwX", cache_directory)

    def get_process_options(self):
        """Return the options of `Popen` for a process of this image. Only root can switch user."""
        user = {"user": self.user, "group": self.user, "extra_groups": []}
        return {"env": self.environment, "cwd": self._root, **(user if os.geteuid() == 0 else {})}

    @contextmanager
    def run_command(self, command):
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, **self.get_process_options()
        ) as process:
            try:
                yield process
            finally:
                process.terminate()


@pytest.fixture
def image_directory():
    """A directory that the images' user can read, with a Python that it can run."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        directory.chmod(0o755)
        python = Path(sys.executable).resolve()
        if os.geteuid() == 0 and not all(
            parent.stat().st_mode & stat.S_IXOTH for parent in python.parents
        ):
            skip_or_fail(f"the images' non-root user cannot run {python}")
        (directory / "bin").mkdir()
        (directory / "bin/python").symlink_to(python)
        yield directory


@pytest.mark.images
@pytest.mark.skipif(sys.platform != "linux", reason="replays steps written for Linux")
def test_replayed_dockerfiles_serve_demo_traffic_and_exit_cleanly(checkout, image_directory):
    bs, ue = (
        Image(
            checkout / f"Dockerfile.{role}", image_directory / role, image_directory / "bin/python"
        )
        for role in ("bs", "ue")
    )
    # The BS starts with an empty cache. The UE's kernels take several times as long to compile.
    ue.copy_kernel_cache()
    with ExitStack() as stack:
        processes = []
        addresses = []
        for image, role in ((bs, "bs"), (ue, "ue")):
            assert image.user
            assert not list(image.packages.glob("torch*"))
            present = {entry.name for entry in (image.packages / "csilink").iterdir()}
            assert present & {"ue", "bs", "lab", "cli"} == {role}
            assert image.environment["CSILINK_HOST"] == "0.0.0.0"
            image.environment |= {
                "CSILINK_GRPC_PORT": "0",
                "CSILINK_HTTP_PORT": str(find_free_port()),
            }
            if role == "ue":
                image.environment["CSILINK_BS"] = addresses[0].grpc
            run_process(*image.health_check, expect_success=False, **image.get_process_options())
            processes.append(stack.enter_context(image.run_command(image.command)))
            addresses.append(Addresses.parse(processes[-1].stdout.readline()))
            run_process(*image.health_check, **image.get_process_options())

        compose = yaml.safe_load((ROOT / "docker-compose.yml").read_text())
        local_addresses = {"bs:50052": addresses[0].grpc, "ue:50051": addresses[1].grpc}
        with ue.run_command(
            [local_addresses.get(word, word) for word in compose["services"]["sender"]["command"]]
        ):
            dashboard_url = f"{addresses[1].http}/panel.json"
            wait_until(lambda: httpx.get(dashboard_url, trust_env=False).json()["runs"], 60)
    assert [process.returncode for process in processes] == [0, 0]
