"""Where woodlight's own files live, and how it reads and writes files."""

import contextlib
import glob
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import platformdirs
import yaml
from filelock import FileLock

from woodlight.core.errors import WoodlightError, one_line, unknown

StrPath = str | os.PathLike[str]
PACKAGE = Path(__file__).parents[1]


def cache_folder(kind: str) -> Path:
    """A folder for what can be made again. It is never beside the user's data."""
    folder = Path(os.environ.get("WOODLIGHT_CACHE") or platformdirs.user_cache_dir("woodlight")) / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def bundled(folder: str) -> dict[str, Path]:
    """The YAML files of `configs` or `sweeps`: in the package when installed, beside it in a checkout."""
    root = PACKAGE if (PACKAGE / folder).is_dir() else PACKAGE.parent
    return {path.stem: path for path in sorted((root / folder).glob("*.yaml"))}


def find_yaml(name: StrPath, folder: str, kind: str) -> Path:
    """The user's YAML file, or the bundled one of that name."""
    path = Path(name)
    if path.suffix.lower() in (".yaml", ".yml"):
        return existing(path)
    known = bundled(folder)
    if str(name).lower() not in known:
        raise unknown(kind, str(name), known)
    return known[str(name).lower()]


def existing(name: StrPath) -> Path:
    path = Path(name).expanduser()
    if not path.exists():
        raise WoodlightError(f"{path}: no such file or folder")
    return path


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise WoodlightError(f"{path}: is not UTF-8 text; save it as UTF-8") from None


class _UniqueKeys(yaml.SafeLoader):
    """PyYAML would keep the last of two `train:` sections, or of two variants of one name, without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.YAMLError(f"'{key.value}' stands a second time on line {key.start_mark.line + 1}")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(path.read_bytes(), _UniqueKeys)
    except yaml.YAMLError as error:
        raise WoodlightError(f"{path}: is not valid YAML: {one_line(error)}") from None
    if not isinstance(content, dict | None):
        raise WoodlightError(f"{path}: must hold 'key: value' lines")
    return content or {}


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise WoodlightError(f"{path}: is not valid JSON: {error}") from None


def to_yaml(content: Any) -> str:
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True)


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary name to write a file or folder under. It becomes `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        _remove(partial)


def cached(kind: str, key: Any, make: Callable[[Path], object]) -> Path:
    """The cache's file or folder for `key`. Of all processes that ask for it, one calls `make` with where to put it."""
    path = cache_folder(kind) / digest(key)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            remove_partials(path)
            with atomic(path) as partial:
                make(partial)
    return path


def remove_partials(path: Path) -> None:
    """What a killed process left of its attempts at `path`. The caller must be the only writer."""
    for partial in path.parent.glob(f".*.{glob.escape(path.name)}"):
        _remove(partial)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def digest(content: Any) -> str:
    """A short, stable hash of bytes or of anything that JSON can hold."""
    data = content if isinstance(content, bytes) else json.dumps(content, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:16]


def check_format(found: int, newest: int, source: object) -> None:
    if found > newest:
        raise WoodlightError(f"{source}: has format {found}, from a newer woodlight; upgrade to open it")
