"""Downloads from any release of Debian, through the machine's own mirror. It installs nothing and needs no root."""

import os
import platform
import subprocess
import sys
from pathlib import Path

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def run(*command: str | Path, folder: Path | None = None, **variables: str) -> str:
    result = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))}\n{result.stdout}{result.stderr}")
    return result.stdout


def mirror() -> str:
    system = platform.freedesktop_os_release()
    if system["ID"] != "debian":
        sys.exit(
            f"This takes files from Debian's archive, and the machine runs {system['NAME']}. Use a Debian container."
        )
    source = [f"Release: {system['VERSION_CODENAME']}", "Component: main"]
    addresses = run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)", *source).split()
    return addresses[0] if addresses else sys.exit("None of apt's sources is a mirror of Debian's main archive.")


class Apt:
    """apt-get as on a machine that has nothing installed. `suites` are such as "deb trixie"."""

    def __init__(self, folder: Path, *suites: str) -> None:
        self.folder = folder
        for part in ("lists/partial", "archives/partial"):
            (folder / part).mkdir(parents=True)
        archive = f" [signed-by={KEYRING}] {mirror()} "
        (folder / "sources.list").write_text("".join(suite.replace(" ", archive) + " main\n" for suite in suites))
        self("update", "--error-on=any")

    def __call__(self, *arguments: str) -> str:
        settings = {
            "Dir::Etc::SourceList": self.folder / "sources.list",
            "Dir::Etc::SourceParts": "-",
            "Dir::State": self.folder,
            "Dir::State::Status": os.devnull,
            "Dir::Cache": self.folder,
            "Acquire::Languages": "none",
            "Acquire::Retries": 3,
        }
        return run(
            "apt-get", *(f"-o{name}={value}" for name, value in settings.items()), *arguments, folder=self.folder
        )
