"""A package registry on loopback, with the packages `one` and `two` for every toolchain."""

import base64
import hashlib
import io
import json
import subprocess
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

NAMES = ("one", "two")
DEBIAN_MAVEN = Path("/usr/share/maven-repo")  # Maven's plug-ins, and JUnit
POM = (
    "<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId>"
    "<artifactId>{}</artifactId><version>1</version>{}</project>"
)
# Builds a hook's package with nothing to download.
BACKEND = """import glob, shutil
def build_wheel(folder, *_, **__):
    shutil.copy(wheel := glob.glob("*.whl")[0], folder)
    return wheel
"""


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def tarred(files, compression="gz"):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(text), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class Handler(SimpleHTTPRequestHandler):
    def translate_path(self, path):
        own = super().translate_path(path)
        debian = DEBIAN_MAVEN / path.removeprefix("/maven/")
        return str(debian) if path.startswith("/maven/") and debian.is_file() else own

    def end_headers(self):
        self.send_header("cache-control", "public, max-age=3600")
        super().end_headers()

    def log_message(self, *_):
        pass


class Registry:
    def __init__(self, folder):
        self.folder = folder
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        self.downloads = {name: [] for name in NAMES}
        for name in NAMES:
            for publish in (self._python, self._npm, self._cargo, self._go, self._maven):
                publish(name)
        self._conda()
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def withdraw(self, name):
        """From now on, only a cache has this package."""
        for path in self.downloads[name]:
            path.rename(f"{path}.withdrawn")

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def _put(self, path, data, of=None):
        (file := self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data if isinstance(data, bytes) else data.encode())
        if of:
            self.downloads[of].append(file)

    def _python(self, name):
        info, file = f"{name}-1.0.dist-info", f"{name}-1.0-py3-none-any.whl"
        files = {
            f"{name}.py": "",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
        self._put(f"pypi/{name}/{file}", wheel := zipped(files), name)
        self._put(f"pypi/{name}/index.html", f'<a href="{file}#sha256={sha256(wheel)}">{file}</a>')
        self._hook(name, file, wheel)

    def _hook(self, name, file, wheel):
        hook = {"id": name, "name": name, "entry": f"python -m {name}", "language": "python"}
        build = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        self._put(f"hooks/{name}/.pre-commit-hooks.yaml", json.dumps([hook]))
        self._put(f"hooks/{name}/pyproject.toml", build)
        self._put(f"hooks/{name}/backend.py", BACKEND)
        self._put(f"hooks/{name}/{file}", wheel)
        commit = "git -c user.name=a -c user.email=a@example.invalid commit -qm a"
        script = f"git init -q; git add -A; {commit}; git tag v1.0"
        subprocess.run(script, shell=True, check=True, cwd=self.folder / "hooks" / name)
        self.downloads[name].append(self.folder / "hooks" / name)

    def _npm(self, name):
        about = {"name": name, "version": "1.0.0"}
        data = tarred({"package/package.json": json.dumps(about), "package/index.js": ""})
        self._put(path := f"npm/-/{name}-1.0.0.tgz", data, name)
        about["dist"] = {
            "tarball": f"{self.url}/{path}",
            "shasum": hashlib.sha1(data).hexdigest(),
            "integrity": "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode(),
        }
        listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": about}}
        self._put(f"npm/{name}", json.dumps(listing))

    def _cargo(self, name):
        manifest = f'[package]\nname = "{name}"\nversion = "1.0.0"\n'
        data = tarred({f"{name}-1.0.0/Cargo.toml": manifest, f"{name}-1.0.0/src/lib.rs": ""})
        entry = {"name": name, "vers": "1.0.0", "deps": [], "cksum": sha256(data), "features": {}}
        self._put(f"cargo/{name}/1.0.0/download", data, name)
        self._put(f"cargo/3/{name[0]}/{name}", json.dumps(entry))
        self._put("cargo/config.json", json.dumps({"dl": f"{self.url}/cargo"}))

    def _go(self, name):
        module = f"example.invalid/{name}"
        files = {"go.mod": f"module {module}\n", "a.go": f"package {name}\n"}
        data = zipped({f"{module}@v1.0.0/{file}": text for file, text in files.items()})
        self._put(f"go/{module}/@v/v1.0.0.zip", data, name)
        self._put(f"go/{module}/@v/v1.0.0.mod", files["go.mod"])
        self._put(f"go/{module}/@v/v1.0.0.info", '{"Version": "v1.0.0"}')
        self._put(f"go/{module}/@v/list", "v1.0.0\n")

    def _maven(self, name):
        self._put(f"maven/test/{name}/1/{name}-1.jar", zipped({f"{name}.txt": ""}), name)
        self._put(f"maven/test/{name}/1/{name}-1.pom", POM.format(name, ""))

    def _conda(self):
        packages = {}
        for name in NAMES:
            about = {"name": name, "version": "1", "build": "0", "build_number": 0, "depends": []}
            about |= {"noarch": "generic", "subdir": "noarch"}
            script = "#!/bin/sh\n"
            path = {"_path": f"bin/{name}", "path_type": "hardlink", "size_in_bytes": len(script)}
            paths = {"paths": [path | {"sha256": sha256(script.encode())}], "paths_version": 1}
            files = {"info/index.json": json.dumps(about), "info/paths.json": json.dumps(paths)}
            data = tarred(files | {f"bin/{name}": script}, "bz2")
            self._put(f"conda/noarch/{name}-1-0.tar.bz2", data, name)
            sums = {"size": len(data), "sha256": sha256(data), "md5": hashlib.md5(data).hexdigest()}
            packages[f"{name}-1-0.tar.bz2"] = about | sums
        for platform in ("noarch", "linux-64", "linux-aarch64", "osx-64", "osx-arm64"):
            listing = {"packages": packages if platform == "noarch" else {}}
            self._put(f"conda/{platform}/repodata.json", json.dumps(listing))
