"""The Dockerfile's commands, run without Docker: a folder stands for each stage's disk."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import pytest

from tests.support.agents import nobody_listening
from tests.support.callers import Caller, answer_of
from tests.support.installing import run, started
from tests.support.projects import create, edit

pytestmark = [pytest.mark.services, pytest.mark.timeout(900)]

IN_THE_IMAGE = re.compile(r"(?<![\w./-])(/flow|/opt/venv)\b")
AS_ANOTHER = {"user": "nobody"} if os.geteuid() == 0 else {}


class Image:
    """Each stage has only what it copies. The last has no program but those of its own PATH."""

    def __init__(self, scratch, context, dockerfile, python):
        self.disk, self._scratch, self._context = scratch / "disk", scratch, context
        self._python, self.stages = python, []
        ignore = dockerfile.with_name("Dockerfile.dockerignore")
        patterns = (ignore if ignore.exists() else context / ".dockerignore").read_text().split()
        self._ignored = shutil.ignore_patterns(
            *(p.removeprefix("**/").strip("/") for p in patterns)
        )
        for line in re.findall(r"(?m)^[A-Z].*", self.placed(dockerfile.read_text())):
            word, _, rest = line.partition(" ")
            getattr(self, f"_{word.lower()}")(rest)

    def placed(self, text):
        text = text.replace("\\\n", "").replace("/usr/local/bin/python", self._python)
        return IN_THE_IMAGE.sub(rf"{self.disk}\1", text)

    def _from(self, rest):
        if self.stages:
            self.disk.rename(self._scratch / "build")
        self.stages.append(rest)
        self.disk.mkdir()
        self.env, self.user, self.folder = {"PATH": str(self.disk)}, {}, self.disk

    def _env(self, rest):
        for name, _, value in (each.partition("=") for each in shlex.split(rest)):
            self.env[name] = value.replace("$PATH", self.env["PATH"])

    def _workdir(self, rest):
        self.folder = Path(*shlex.split(rest))
        self.folder.mkdir(parents=True, exist_ok=True)

    def _copy(self, rest):
        *sources, target = shlex.split(rest)
        if sources[0] == "--from=build":
            built = self._scratch / "build" / Path(sources[1]).relative_to(self.disk)
            shutil.copytree(built, target, symlinks=True)
            return
        for source in sources:
            found = list(self._context.glob(source)) if source != "." else [self._context]
            assert found or "*" in source
            for each in found:
                if each.is_dir():
                    shutil.copytree(
                        each, self.folder / target, ignore=self._ignored, dirs_exist_ok=True
                    )
                else:
                    shutil.copy(each, self.folder / target)

    def _run(self, rest):
        if rest.startswith("pip install"):
            assert (rest.split()[-1], len(self.stages)) == ("uv", 1)
            return
        # The machine gets no new user: one that it has stands for the image's.
        owner = AS_ANOTHER.get("user", os.geteuid())
        command = re.sub(r"useradd [^&]*&&", "", rest).replace("--owner flow", f"--owner {owner}")
        env = {name: value for name, value in self.env.items() if name != "PATH"}
        run("sh", "-c", command, cwd=self.folder, **env)

    def _user(self, rest):
        assert rest == "flow"
        self.user = AS_ANOTHER

    def _healthcheck(self, rest):
        self.health = rest.partition("CMD ")[2]

    def _cmd(self, rest):
        self.command = json.loads(rest)

    def _volume(self, rest):
        [self.volume] = json.loads(rest)

    def _expose(self, rest):
        assert rest == self.env["FLOW_PORT"]

    def inside(self, **env):
        return {"cwd": self.folder, "env": self.env | env, **self.user}


@pytest.mark.parametrize("member", ["", "flows/my flow"])
def test_the_image_serves_as_its_user_with_a_quoted_key_and_checks_its_health(member, service):
    with TemporaryDirectory() as scratch, nobody_listening() as nowhere:
        Path(scratch).chmod(0o755)
        context = Path(scratch, "context")
        context.mkdir()
        if member:
            (context / "pyproject.toml").write_text('[tool.uv.workspace]\nmembers = ["flows/*"]\n')
        project = create(context / member, "--package=billing")
        (project / ".env").write_text('FLOW_API_KEYS="a-key"\nFLOW_PORT=1\n')
        if member:
            run("uv", "lock", cwd=project)
        for folder in (context, project, project / "billing"):
            (folder / ".python-version").write_text("3.99\n")
            (folder / ".env.production").write_text("KEY=secret\n")

        image = Image(Path(scratch), context, project / "Dockerfile", service("system_python"))

        assert [each.split()[0] for each in image.stages] == ["python:3.13", "python:3.13-slim"]
        assert [shutil.which(each, path=image.env["PATH"]) for each in ("uv", "git")] == [
            None,
            None,
        ]
        assert [*(image.disk / "flow").rglob(".env*")] == []
        closed = subprocess.run(
            image.command, capture_output=True, text=True, timeout=60, **image.inside(FLOW_PORT="0")
        )
        assert (closed.returncode, "FLOW_API_KEYS" in closed.stderr) == (1, True)
        [command] = re.findall("docker run .*", image.placed((project / "README.md").read_text()))
        flags = dict(zip(shlex.split(command)[2::2], shlex.split(command)[3::2], strict=False))
        mount = dict(each.partition("=")[::2] for each in flags["--mount"].split(","))
        shutil.copy(mount["src"].replace("$PWD", str(context)), mount["dst"])
        shutil.rmtree(context)
        shutil.rmtree(Path(scratch, "build"))

        def status_of(command, **env):
            options = {"shell": True, "capture_output": True, "text": True, **image.inside(**env)}
            return subprocess.run(command, **options, check=False)

        here = image.inside(FLOW_HOST="127.0.0.1", FLOW_PORT="0")
        with started(*image.command, saying=r"serving A2A at (\S+:(\d+))\n", **here) as at:
            assert httpx.post(at[1], json={}).status_code == 401
            assert answer_of(Caller(at[1], "a-key").send("Cats sleep.")).startswith("[agent_a]")
            assert status_of(image.health, FLOW_PORT=at[2], http_proxy=nowhere).returncode == 0
        assert status_of(image.health, FLOW_PORT=nowhere.rpartition(":")[2]).returncode == 1
        assert "FLOW_TEMPORAL_ADDRESS is not set" in status_of("flow worker").stderr
        assert flags["--volume"].endswith(f":{image.volume}")
        assert Path(image.volume, "flow.db").is_file()


@pytest.mark.parametrize("member", ["", "flows/p"])
def test_a_lock_that_is_out_of_date_stops_the_build_and_the_workflow(member, tmp_path, service):
    context = tmp_path / "context"
    context.mkdir()
    if member:
        (context / "pyproject.toml").write_text('[tool.uv.workspace]\nmembers = ["flows/*"]\n')
    project = create(context / member)
    run("uv", "lock", cwd=project)
    edit(project / "pyproject.toml", 'version = "0.1.0"', 'version = "0.1.1"')

    with pytest.raises(AssertionError, match="needs to be updated"):
        Image(tmp_path, context, project / "Dockerfile", service("system_python"))
    for workflow in project.glob(".github/workflows/*"):
        [command] = re.findall("uv sync.*", workflow.read_text())
        with pytest.raises(AssertionError, match="needs to be updated"):
            run("sh", "-c", command, cwd=project)
