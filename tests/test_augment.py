import numpy as np
import pytest
import torch
from helpers import image, load, write
from hypothesis import given
from hypothesis import strategies as st

from woodlight.core.detections import Detections
from woodlight.core.errors import WoodlightError
from woodlight.core.settings import AugmentSettings, DataSettings, load_settings
from woodlight.data.augment import augment
from woodlight.data.frames import Frames, frame_size
from woodlight.data.preparation import prepare_dataset
from woodlight.data.transforms import Transform
from woodlight.training.datamodule import CropsDataModule, data_module

PLAIN = dict.fromkeys(["mosaic", "scale", "shift", "flip_across", "flip_along", "brightness", "saturation", "tint"], 0)


def marked(count, width=96):
    """Black frames, each with one box in the channel of its label."""
    frames = torch.zeros(count, 48, width, 3, dtype=torch.uint8)
    boxes = torch.tensor([[[10.0 + 9 * i, 8 + 2 * i, 34 + 9 * i, 26 + 2 * i], [0, 0, 0, 0]] for i in range(count)])
    for i, (left, top, right, bottom) in enumerate(boxes[:, 0].long()):
        frames[i, top:bottom, left:right, i % 3] = 255
    return frames, boxes, torch.tensor([[i % 3, -1] for i in range(count)])


def test_with_everything_off_the_batch_is_unchanged():
    frames, boxes, labels = marked(3)
    images, moved, kept = augment(frames, boxes, labels, AugmentSettings(**PLAIN), True, torch.Generator())
    torch.testing.assert_close(images, frames.permute(0, 3, 1, 2) / 255, atol=1e-4, rtol=0)
    torch.testing.assert_close(moved[:, 0], boxes[:, 0])
    assert kept[:, 0].tolist() == [0, 1, 2] and (kept[:, 1:] == -1).all()


@given(st.integers(0, 10**6), st.integers(1, 5), st.booleans(), st.sampled_from([96, 400]), st.sampled_from([0, 0.5]))
def test_boxes_follow_their_pixels(seed, count, mosaic, width, stretch):
    settings = AugmentSettings(brightness=0, saturation=0, tint=0, scale=0.5 - stretch, stretch=stretch, canvas=0.5)
    images, boxes, labels = augment(*marked(count, width), settings, mosaic, torch.Generator().manual_seed(seed))
    assert images.shape[3] == (min(width, 224) if mosaic else width)
    covered = torch.zeros_like(images, dtype=torch.bool)
    for i, j in (labels >= 0).nonzero():
        left, top, right, bottom = boxes[i, j].round().long().tolist()
        assert 0 <= left < right <= images.shape[3] and 0 <= top < bottom <= 48
        assert (images[i, labels[i, j], top + 1 : bottom - 1, left + 1 : right - 1] > 0.9).all()
        covered[i, labels[i, j], max(0, top - 1) : bottom + 1, max(0, left - 1) : right + 1] = True
    # What has no box is at most the slivers of four panes.
    assert ((images > 0.5) & ~covered).sum((1, 2, 3)).max() <= 4 * 0.25 * 24 * 18 * 1.5**2
    assert (labels >= 0).int().diff().le(0).all()


def test_stretch_changes_the_height_of_half_the_images_and_no_width():
    frames, boxes, labels = (values.expand(200, *values.shape[1:]) for values in marked(1))
    settings, generator = AugmentSettings(**PLAIN, stretch=0.4), torch.Generator().manual_seed(0)
    moved = augment(frames, boxes, labels, settings, False, generator)[1][:, 0]
    widths, heights = ((moved[:, 2:] - moved[:, :2]) / torch.tensor([24, 18])).T
    assert widths.tolist() == pytest.approx([1] * 200) and 80 < ((heights - 1).abs() < 1e-4).sum() < 120
    assert (heights.min(), heights.max()) == pytest.approx((1.4**-0.25, 1.4), abs=0.03)


def test_the_seed_and_epoch_decide_the_batches(boards):
    def first(seed, epoch):
        noise = {"augment.albumentations": [{"name": "GaussNoise", "p": 1}]}
        settings = load_settings("yolov8", {"data.path": str(boards), "seed": seed, **noise})
        return next(data_module(prepare_dataset(settings.data), settings).train_batches(epoch)).images

    assert torch.equal(first(0, 0), first(0, 0))
    assert not torch.equal(first(0, 0), first(1, 0)) and not torch.equal(first(0, 0), first(0, 1))


def test_albumentations_moves_boxes_and_keeps_the_size():
    transform = Transform([{"name": "HorizontalFlip", "p": 1}, {"name": "Resize", "height": 20, "width": 20}])
    pixels, truth = transform(np.zeros((50, 100, 3), np.uint8), Detections.of([[10, 5, 30, 25]], [2]))
    assert pixels.shape == (50, 100, 3) and truth.labels.tolist() == [2]
    np.testing.assert_allclose(truth.boxes, [[70, 5, 90, 25]], atol=1e-3)


@pytest.mark.parametrize(
    ("listed", "hint"), [({"name": "GausNoise"}, "GaussNoise"), ({"name": "Blur", "blur_limt": 3}, "blur_limit")]
)
def test_a_mistyped_transform_suggests_the_nearest(listed, hint):
    with pytest.raises(WoodlightError, match=hint):
        Transform([listed])


@pytest.mark.parametrize("lying", [False, True])
def test_a_long_board_is_cut_into_windows_that_keep_a_small_defect(lying):
    image("d/board.jpg", *[2048, 18000][:: -1 if lying else 1])
    write("d/board.txt", "0 0.5 0.5 " + " ".join(map(str, [32 / 2048, 32 / 18000][:: -1 if lying else 1])))
    samples = load("d", classes="knot").samples
    frames = Frames(samples, *frame_size(samples, None, 640))
    assert frames.shape == (256, 640, 3) and len(frames) > 5625 / 256
    sizes = [box[2:] - box[:2] for truth in frames.truth for box in truth.boxes]
    np.testing.assert_allclose(max(sizes, key=sum), [10, 10], atol=0.1)


def test_frames_of_mixed_sizes_share_one_shape():
    for name, size in {"a": (640, 240), "b": (1280, 480), "c": (640, 170), "d": (320, 400), "e": (640, 240)}.items():
        image(f"d/{name}.png", *size)
        write(f"d/{name}.txt", "0 0.5 0.5 0.1 0.1")
    samples = load("d", classes="knot").samples
    frames = Frames(samples, *frame_size(samples, None, 640))
    assert frames.read(range(len(frames))).shape == (len(frames), 240, 640, 3)
    np.testing.assert_allclose(frames.truth[1].boxes, [[288, 108, 352, 132]])
    assert not frames.read([2])[0, 170:].any()


def test_the_crops_protocol():
    settings = load_settings("densenet-ssd", {"data.protocol": "crops", "data.crops": 50})
    dataset = prepare_dataset(settings.data)
    assert dataset.classes == ["Live_Knot", "Dead_Knot", "Crack"]
    assert {(sample.width, sample.height) for sample in dataset.samples} == {(200, 200)}
    parts = {split: dataset.part(split) for split in ("train", "val", "test")}
    assert [len(part) for part in parts.values()] == [3 * 30, 6, 17]
    assert not {s.board for s in parts["test"]} & {s.board for s in parts["train"] + parts["val"]}
    original, mirrored = parts["train"][0].truth.boxes, parts["train"][1].truth.boxes
    np.testing.assert_allclose(mirrored[:, [3, 1]], 200 - original[:, [1, 3]], atol=0.01)
    knots = Detections.joined([sample.truth[sample.truth.labels < 2] for sample in parts["test"]]).boxes
    assert np.median((knots[:, 2:] - knots[:, :2]).max(axis=1)) > 80, "as large as in the paper's crops"
    assert isinstance(module := data_module(dataset, settings), CropsDataModule) and module.size == (200, 200)


def test_crops_need_their_three_classes(boards):
    with pytest.raises(WoodlightError, match="need Crack"):
        prepare_dataset(DataSettings(path=str(boards), protocol="crops", keep="Live_Knot,Dead_Knot"))
