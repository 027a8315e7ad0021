"""The papers' modules against values worked out by hand."""

import math

import pytest
import torch
from torch import nn
from torchvision.ops import complete_box_iou

from woodlight.models import overlap
from woodlight.models.assignment import sim_ota
from woodlight.models.detector import Targets
from woodlight.models.yolo.blocks import NORM_EPS, space_to_depth
from woodlight.models.yolo.distribution import task_aligned
from woodlight.models.yolo.grid import Grid
from woodlight.models.yolo.sim import AttentionalFusion, ChannelCompression, ChannelGate, CoordinateAttention
from woodlight.models.yolo.v8 import YoloV8


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def plain(module, weight=1.0):
    """Every weight `weight` and every bias 0, with batch norm as the identity."""
    for part in module.modules():
        if isinstance(part, nn.Conv2d | nn.Linear):
            nn.init.constant_(part.weight, weight)
            if part.bias is not None:
                nn.init.zeros_(part.bias)
        if isinstance(part, nn.BatchNorm2d):
            part.running_var.fill_(1 - NORM_EPS)
    return module.eval()


def row(*values):
    return torch.tensor(values).view(1, 1, 1, -1)


def test_mpdiou():
    a, b = torch.tensor([0.0, 0, 10, 10]), torch.tensor([3.0, 4, 10, 12])
    # They share 7×6 of a union of 100 + 56 - 42; d1² = 9 + 16 and d2² = 4.
    assert overlap.mpdiou(a, b, 40, 30) == pytest.approx(42 / 114 - 29 / 2500)
    assert overlap.mpdiou(a, a, 40, 30) == pytest.approx(1)


def test_ciou_agrees_with_torchvision():
    corners = torch.rand(2, 20, 2, generator=torch.Generator().manual_seed(0)) * 50
    boxes = torch.cat([corners[0], corners[0] + corners[1] + 1], 1)
    torch.testing.assert_close(
        overlap.ciou(boxes[:, None], boxes[None]), complete_box_iou(boxes, boxes), atol=1e-5, rtol=0
    )


def test_space_to_depth_takes_the_four_slices_of_equations_1_and_2():
    x, block = torch.arange(16.0).view(1, 1, 4, 4), space_to_depth(1, 1)
    assert block[0](x).flatten(2).tolist() == [[[0, 2, 8, 10], [1, 3, 9, 11], [4, 6, 12, 14], [5, 7, 13, 15]]]
    assert block[1].conv.stride == (1, 1)


@pytest.mark.parametrize(("relu", "expected"), [(True, [0 + 1, 5 + 1]), (False, [-3 + 1, 5 + 1])])
def test_the_gate_of_equations_3_to_6(relu, expected):
    gate = plain(ChannelGate(1, relu))(row(-3.0, 5.0))
    assert gate.flatten().tolist() == pytest.approx(list(map(sigmoid, expected)))


def test_the_fusion_of_equations_7_and_8_has_weights_for_each_stage():
    fusion = plain(AttentionalFusion(1, 1, relu=True))
    fusion.project = nn.Identity()
    plain(fusion.second, 0.25)
    x, y = 0.8, -0.3
    first = sigmoid(2 * (x + y))
    second = sigmoid(2 * 0.25 * (first * x + (1 - first) * y))
    assert fusion(row(y), row(x)).item() == pytest.approx(second * x + (1 - second) * y)


def test_coordinate_attention_gates_by_row_and_by_column():
    def gate(mean):  # Eight hidden channels, each the hard swish of a tenth of the mean.
        return sigmoid(8 * 0.1 * (0.1 * mean * (0.1 * mean + 3) / 6))

    x = torch.tensor([[[[1.0, 3], [5, 11]]]])
    expected = [1 * gate(2) * gate(3), 3 * gate(2) * gate(7), 5 * gate(8) * gate(3), 11 * gate(8) * gate(7)]
    assert plain(CoordinateAttention(1), 0.1)(x).flatten().tolist() == pytest.approx(expected)


def test_channel_compression_weighs_each_class_and_adds_the_residual():
    module = plain(ChannelCompression(4, 1, nn.Conv2d(4, 1, 1)), 0.5)
    weight = sigmoid(0.5 * (4 * 0.5 * 2))
    assert module(row(1.0, 3.0).expand(1, 4, 1, 2)).flatten().tolist() == pytest.approx(
        [2 * (1 + weight), 6 * (1 + weight)]
    )


def test_each_switch_changes_its_own_part_alone():
    def count(model, kind):
        return sum(isinstance(module, kind) for module in model.modules())

    kinds = (nn.PixelUnshuffle, AttentionalFusion, CoordinateAttention, ChannelCompression)
    counts = {s: [count(YoloV8(7, **{s: True}), kind) for kind in kinds] for s in ("spd", "siaff", "madh", "mpdiou")}
    assert counts == {"spd": [7, 0, 0, 0], "siaff": [0, 4, 0, 0], "madh": [0, 0, 3, 3], "mpdiou": [0, 0, 0, 0]}

    images, targets = torch.rand(2, 3, 64, 64), Targets(torch.tensor([[[8.0, 8, 40, 30]]] * 2), torch.ones(2, 1).long())
    baseline, changed = YoloV8(7), YoloV8(7, mpdiou=True)
    changed.load_state_dict(baseline.state_dict())
    before, after = baseline.losses(images, targets), changed.losses(images, targets)
    assert [name for name in before if before[name] != after[name]] == ["box"]


def test_madh_keeps_the_class_prior():
    assert YoloV8(7, madh=True)(torch.rand(2, 3, 64, 64))[1].median() < 0.01


def test_task_aligned_targets():
    grid = Grid(torch.tensor([[4.0, 4], [12, 4], [40, 4]]), torch.full((3, 1), 8.0), [3], 64, 8)
    boxes = torch.tensor([[[0.0, 0, 16, 8], [8, 0, 16, 8], [0, 0, 16, 8]]])
    targets = Targets(torch.tensor([[[0.0, 0, 16, 8], [0, 0, 64, 8]]]), torch.tensor([[0, -1]]))
    assigned, quality = task_aligned(boxes, torch.tensor([[[0.25], [1.0], [1.0]]]), grid, targets)
    assert assigned.positive.tolist() == [[True, True, False]]
    assert quality[0].tolist() == pytest.approx([1, (1 * 0.5**6) / (0.5 * 1), 0])


def test_sim_ota_takes_as_many_as_the_overlaps_add_up_to():
    overlaps = torch.tensor([[[0.9, 0.3, 0.8, 0.7, 0.95]]])
    pool = torch.tensor([[[True, True, True, True, False]]])
    targets = Targets(torch.zeros(1, 1, 4), torch.zeros(1, 1).long())
    assert sim_ota(overlaps, torch.full((1, 5, 1), 0.5), pool, targets).positive.tolist() == [
        [True, False, True, False, False]
    ]
