"""The VSB data set: its original `_anno.txt` files, and the Parquet copy on Hugging Face."""

from pathlib import Path

from woodlight.core.errors import WoodlightError, one_line
from woodlight.core.files import cached
from woodlight.core.progress import progress
from woodlight.data.readers.listing import FRACTIONS, BadLine, Box, Entry, Listing, from_centre, named
from woodlight.data.readers.rows import rows

ENDING = "_anno.txt"


def read_original(root: Path, files: list[Path]) -> Listing:
    # The download has a mask, `N_segm.bmp`, beside each image.
    listing = Listing(root, [file for file in files if not file.stem.lower().endswith("_segm")])

    def read(label: Path) -> None:
        if entry := listing.entry(label, label.name[: -len(ENDING)]):
            entry.size = FRACTIONS
            for line, name, corners in rows(label):
                if len(corners) != 4:
                    raise BadLine(line, "needs a class name and four numbers")
                entry.boxes.append(Box(name, corners, line))

    listing.read_each((file for file in files if file.name.lower().endswith(ENDING)), read)
    return listing


def read_parquet(root: Path, files: list[Path]) -> Listing:
    """The images are unpacked once into the cache. Hugging Face calls everything `train`, so there are no splits."""
    import pyarrow
    import pyarrow.parquet

    listing = Listing(root, [])

    def read(file: Path) -> None:
        def unpack(folder: Path) -> None:
            folder.mkdir()
            images = (row for batch in table.iter_batches(32, columns=["id", "image"]) for row in batch.to_pylist())
            for row in progress(images, f"Unpacking {file.name}", table.metadata.num_rows):
                (folder / f"{int(row['id'])}.jpg").write_bytes(row["image"]["bytes"])

        try:
            table = pyarrow.parquet.ParquetFile(file)
            if lacking := {"id", "image", "objects"} - set(table.schema_arrow.names):
                raise WoodlightError(f"lacks the column '{min(lacking)}'")
            folder = cached("parquet", [str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns], unpack)
            for row in table.read(["id", "objects"]).to_pylist():
                if (image := folder / f"{int(row['id'])}.jpg") in listing.entries:
                    raise WoodlightError(f"holds the id {row['id']} twice")
                boxes = [Box(named(found["label"]), from_centre(*found["bb"])) for found in row["objects"] or []]
                listing.add(Entry(image, file, boxes, FRACTIONS))
        except pyarrow.ArrowException as error:
            raise WoodlightError(f"is not a whole Parquet file: {one_line(error)}") from None

    listing.read_each((file for file in files if file.suffix.lower() == ".parquet"), read)
    return listing
