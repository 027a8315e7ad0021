"""Whether each image decodes, with its size and hash. Unchanged files are remembered."""

import json
from pathlib import Path
from typing import NamedTuple

from woodlight.core.errors import WoodlightError
from woodlight.core.files import cache_folder, digest, read_json, write_text
from woodlight.core.hardware import cores
from woodlight.core.images import ImageFile
from woodlight.core.progress import ahead, progress


class Probe(NamedTuple):
    width: int
    height: int
    digest: str


def probe_all(root: Path, images: list[Path]) -> list[Probe | WoodlightError]:
    memory = cache_folder("probes") / f"{digest(str(root))}.json"
    known = read_json(memory) if memory.exists() else {}
    news = {}

    def probe(path: Path) -> Probe | WoodlightError:
        try:
            stat = path.stat()
            stamp = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
            if (last := known.get(str(path))) and last[0] == stamp:
                return Probe(*last[1])
            image = ImageFile(path)
            image.pixels(scale=1 / 8)
            found = Probe(image.width, image.height, digest(path.read_bytes()))
        except WoodlightError as error:
            return error
        except OSError as error:
            return WoodlightError(f"{path}: {error.strerror}")
        news[str(path)] = [stamp, found]
        return found

    chunks = [images[start : start + 32] for start in range(0, len(images), 32)]
    done = (found for chunk in ahead(lambda paths: list(map(probe, paths)), chunks, min(cores(), 8)) for found in chunk)
    probes = list(progress(done, "Checking images", len(images)))
    if news:
        write_text(memory, json.dumps(known | news))
    return probes
