"""`Station`: an inspector with a memory. Posted and watched boards both go through it."""

import contextlib
import hashlib
import itertools
import json
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import woodlight
from woodlight.core.errors import WoodlightError, one_line
from woodlight.core.files import digest
from woodlight.core.outputs import check_folder, check_outputs
from woodlight.core.progress import ahead, log
from woodlight.line.board import Upload, files_of
from woodlight.line.inspector import Inspection, Inspector
from woodlight.line.output import SawFile, check_line_outputs
from woodlight.service import watcher
from woodlight.service.pictures import Pictures
from woodlight.service.record import Record, RecordError, Stored
from woodlight.service.saw import Delivery

RECORD, PICTURES = Path("boards.db"), Path("boards-pictures")
MAX_FILE_BYTES = 4 * 10**9
_RETRY_SECONDS = 1.0
_BATCH = 500  # watched files between two savings of their stamps
_UNDRAWN = 4  # Each holds its board's pixels.
Listener = Callable[[Inspection], object]


class Station:
    """Its record lies in the working folder. `listeners` hear of each new board, once it is stored."""

    def __init__(
        self,
        inspector: Inspector,
        watch: Path | None,
        back: list[Path] | None,
        csv: Path | None,
        draw: Path | None,
        pictures_mb: float,
        listeners: Iterable[Listener] = (),
    ) -> None:
        if back and not watch:
            raise WoodlightError("--back needs --watch; a posted board brings its back with it")
        if not pictures_mb >= 0:
            raise WoodlightError(f"--pictures-mb must be 0 or more, not {pictures_mb}")
        self._watcher = watcher.Watcher(watch, back) if watch else None
        self._check_outputs(inspector, [watch, *(back or [])] if watch else [], csv, draw)
        self._saw = SawFile(csv, bool(inspector.rules.grades)) if csv else None
        self.inspector, self.listeners = inspector, list(listeners)
        self.setup, self._identity = _setup(inspector), digest(inspector.identity)
        self.faults: dict[str, str] = {}
        self.stopping = threading.Event()
        self.record = Record(RECORD)
        self._pictures = Pictures(self.record, PICTURES, draw, pictures_mb)
        self._painter, self._undrawn = ThreadPoolExecutor(1), threading.Semaphore(_UNDRAWN)
        self._delivery = Delivery(self.record, self._saw) if self._saw else None
        self._telling = threading.Lock()

    @staticmethod
    def _check_outputs(inspector: Inspector, folders: list[Path], csv: Path | None, draw: Path | None) -> None:
        check_folder(PICTURES)
        check_outputs([RECORD], inspector.inputs)
        check_line_outputs(csv, draw, (), itertools.chain(inspector.inputs, files_of(folders)))
        for own in (RECORD, Path(f"{RECORD}-wal"), Path(f"{RECORD}-shm"), PICTURES):
            if own.resolve() in (path.resolve() for path in (csv, *folders) if path):
                raise WoodlightError(f"{own}: belongs to the record of boards; choose another name")

    def __enter__(self) -> Self:
        if self._saw:
            self._saw.begin()
        self._deliver()
        if self._watcher:
            self._watcher.start(done := self.record.stamps(self._watcher.folder))
            known = f"; {len(done):,} of its files already have their result in {RECORD}" * bool(done)
            log.info(f"Watching {self._watcher.folder} (Ctrl-C ends this){known}")
        return self

    def __exit__(self, *_: object) -> None:
        if self._watcher:
            self._watcher.stop()
        self._painter.shutdown()
        self.record.close()

    def inspect(self, front: Upload, back: Upload | None = None) -> Stored:
        """The board's result, from the record if it is there. Raises RecordError if it cannot be stored."""
        scan = _scan_key(front, back)
        return self.record.find(scan, self._identity) or self._store(scan, self._inspected(front, back))

    def picture(self, board: int) -> Path | None:
        self._painter.submit(lambda: None).result()  # It may still be in the queue.
        return self._pictures.path(board)

    def run(self) -> None:
        """Inspect the watched folder's files, and catch up on the CSV, until `stopping` is set."""
        while not self.stopping.wait(watcher.POLL_SECONDS):
            if "csv" in self.faults:
                self._deliver()
            if self._watcher:
                self._watch(self._watcher)

    def _watch(self, files: watcher.Watcher) -> None:
        arrivals = []
        with self._reporting("folder"):
            arrivals = files.poll()[:_BATCH]
        stamps: list[tuple[str, str | None]] = [(name, None) for name in files.gone]
        files.gone.clear()
        wanted = itertools.takewhile(lambda _: not self.stopping.is_set(), arrivals)
        for arrival, patient, scan, result in ahead(self._examined, wanted, 2, 1) if arrivals else ():
            if not files.unchanged(arrival):
                continue
            if patient and result and _may_be_unfinished(result):
                arrival.postponed = True
                continue
            while result and not self._try_to_store(scan, result):
                if self.stopping.wait(_RETRY_SECONDS):
                    return
            files.finish(arrival)
            stamps.append((arrival.front.name, arrival.stamp))
        if stamps:
            with contextlib.suppress(RecordError):  # A file with no stamp is read once more, and found by its hash.
                self.record.save_stamps(files.folder, stamps)

    def _examined(self, arrival: watcher.Arrival) -> tuple[watcher.Arrival, bool, str, Inspection | None]:
        """A file that has a result under any settings gets no other: its board has long left the line."""
        name, patient = arrival.front.name, arrival.age < watcher.PATIENCE_SECONDS
        try:
            front, back = _read(arrival.front), _read(arrival.back) if arrival.back else None
        except (WoodlightError, OSError, MemoryError) as error:
            return arrival, patient, digest([name, arrival.stamp]), Inspection(name, 0, one_line(error))
        scan = _scan_key(front, back)
        return arrival, patient, scan, None if self.record.find(scan, None) else self._inspected(front, back)

    def _inspected(self, front: Upload, back: Upload | None) -> Inspection:
        try:
            return self.inspector(front, back)
        except Exception as error:  # No error in one scan may stop the line.
            expected = isinstance(error, WoodlightError)
            return Inspection(front.name, 0, one_line(error if expected else repr(error)))

    def _try_to_store(self, scan: str, result: Inspection) -> Stored | None:
        with contextlib.suppress(RecordError):
            return self._store(scan, result)
        return None

    def _store(self, scan: str, result: Inspection) -> Stored:
        with self._reporting("record", raising=True):
            csv = self._saw.path if self._saw else None
            stored, new = self.record.add(scan, self._identity, self.setup, result.record(), csv)
        if new:
            self._deliver()
            self._undrawn.acquire()
            self._painter.submit(self._draw, stored.id, result)
            with self._telling:
                for listener in self.listeners:
                    listener(result)
        return stored

    def _deliver(self) -> None:
        if self._delivery:
            with self._reporting("csv"):
                self._delivery.send()

    def _draw(self, board: int, result: Inspection) -> None:
        try:
            if not result.error:
                with self._reporting("pictures"):
                    self._pictures.add(board, result)
        finally:
            self._undrawn.release()

    @contextlib.contextmanager
    def _reporting(self, part: str, raising: bool = False) -> Iterator[None]:
        """A failure is logged once, and stays in `faults` until this part works again."""
        try:
            yield
        except Exception as error:
            first, self.faults[part] = part not in self.faults, one_line(error)
            if first:
                _log(f"error ({part}): {one_line(error)}")
            if raising:
                raise
        else:
            if self.faults.pop(part, None):
                _log(f"note ({part}): working again")


def _log(message: str) -> None:
    with contextlib.suppress(OSError):  # The log may lie on the disk that is full.
        log.warning(message)


def _setup(inspector: Inspector) -> dict[str, Any]:
    """What is stored with each result. The hashes decide whether a scan has been inspected before."""
    optics = inspector.optics
    calibration = optics.calibration.model_dump(mode="json") if optics.calibration else None
    setup = {
        "hashes": inspector.identity,
        "files": [file.name for file in inspector.inputs],
        "classes": inspector.planner.classes,
        "rules": inspector.rules.model_dump(mode="json"),
        "scanner": vars(optics) | {"calibration": calibration},
        "woodlight": woodlight.__version__,
    }
    return json.loads(json.dumps(setup))


def _scan_key(front: Upload, back: Upload | None) -> str:
    hashes = [hashlib.sha256(face.content).hexdigest() for face in (front, back) if face]
    return hashlib.sha256(json.dumps([front.name, *hashes]).encode()).hexdigest()[:32]


def _read(file: Path) -> Upload:
    if not file.is_file():
        raise WoodlightError(f"{file}: no such file")
    if file.stat().st_size > MAX_FILE_BYTES:
        raise WoodlightError(f"{file}: is over the limit of {MAX_FILE_BYTES // 10**9} GB")
    return Upload(file.name, file.read_bytes())


def _may_be_unfinished(result: Inspection) -> bool:
    """A scanner may reserve a file's length first, and fill it row by row."""
    return bool(result.error) or any(stretch["reason"] == "no picture" for stretch in result.cannot_judge or [])
