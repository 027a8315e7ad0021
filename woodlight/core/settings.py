"""Every setting of a training run. docs/settings.md says what each one does."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from woodlight.core.classes import legible
from woodlight.core.errors import WoodlightError, unknown
from woodlight.core.files import StrPath, bundled, find_yaml, read_yaml
from woodlight.core.geometry import parse_scale
from woodlight.core.schema import Count, NonNegative, Positive, Schema, Share, flattened, layered
from woodlight.core.weights import find_weights, read_card

DEFAULT_MODEL = "woodlight"
TORCHVISION_RESNETS = ("resnet18", "resnet50")  # the backbones that Faster R-CNN takes from torchvision
Width = Annotated[int, Field(ge=32, le=4096)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Folds = Annotated[int, Field(ge=2, le=100)]


class DataSettings(Schema):
    path: str | None = None
    classes: str | list[str] | None = None
    keep: str | list[str] | None = None
    rename: dict[str, str] = {}
    unlabelled: Literal["skip", "clean"] = "skip"
    board: str | None = None
    split: Literal["given", "fresh"] = "given"
    split_seed: Seed = 0
    folds: Folds | None = None
    fold: Count = 1
    protocol: Literal["frames", "crops"] = "frames"
    crops: Annotated[int, Field(ge=10, le=10**6)] = 680
    width: Width | None = None
    max_width: Width = 640
    mm_per_px: tuple[float, float] | None = None
    balance: Share = 0.5

    @field_validator("mm_per_px", mode="before")
    @classmethod
    def _scale(cls, scale: Any) -> tuple[float, float] | None:
        return None if scale is None else parse_scale(scale)

    @field_validator("board")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        return pattern


class AugmentSettings(Schema):
    mosaic: Share = 1.0
    mosaic_until: Share = 0.9
    canvas: Annotated[Positive, Field(le=1)] = 1.0
    focus: Share = 0.8
    scale: Annotated[NonNegative, Field(le=3)] = 0.3
    stretch: Annotated[NonNegative, Field(le=5)] = 0.0
    shift: Share = 0.1
    flip_across: Share = 0.5
    flip_along: Share = 0.5
    brightness: Share = 0.3
    saturation: Share = 0.4
    tint: Share = 0.06
    albumentations: list[dict[str, Any]] = []


class TrainSettings(Schema):
    epochs: Annotated[Count, Field(le=10**5)] = 100
    epoch_steps: Count | None = None
    batch: Annotated[Count, Field(le=4096)] = 16
    optimizer: Literal["adamw", "adam", "sgd", "muon"] = "adamw"
    lr: Annotated[Positive, Field(le=10**9)] = 0.002
    final_lr: Share = 0.02
    warmup: Share = 0.05
    momentum: Annotated[NonNegative, Field(lt=1)] = 0.9
    weight_decay: NonNegative = 0.05
    clip: NonNegative = 10.0
    ema: Share = 0.05
    validate_every: Count = 1
    patience: Count | None = None
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    compile: Literal["auto"] | bool = "auto"
    pretrained: bool | str = False
    weights: str | None = None
    carried_lr: Share = 0.1


class Settings(Schema):
    name: str
    seed: Seed = 0
    devices: Annotated[Count, Field(le=4096)] = 1
    model: dict[str, Any]
    data: DataSettings = DataSettings()
    augment: AugmentSettings = AugmentSettings()
    train: TrainSettings = TrainSettings()


def load_settings(config: StrPath, *overrides: Mapping[str, Any]) -> Settings:
    """The settings of a bundled model or a YAML file, with `overrides` laid over them in order."""
    path = find_yaml(config, "configs", "model")
    values = layered(read_yaml(path))
    base = values.pop("extends", None)
    inherited = read_yaml(find_yaml(str(base), "configs", "model")) if base else {}
    own = layered({} if path.stem in bundled("configs") and str(config).lower() == path.stem else values, *overrides)
    values = layered(inherited, {"name": legible(path.stem)}, values, *overrides)
    if not isinstance(values.get("model"), dict) or "architecture" not in values["model"]:
        raise WoodlightError(f"{config}: needs 'model.architecture', or 'extends' with a bundled model's name")
    settings = Settings.parse(values, config)
    if "train.pretrained" in flattened(own) or (imagenet := _backbone_has_weights(settings.model)) is None:
        return settings
    return Settings.parse(layered(values, {"train.pretrained": imagenet}), config)


def _backbone_has_weights(model: Mapping[str, Any]) -> bool | None:
    """A timm backbone comes with its ImageNet weights, and the user's own with none. None leaves it to the model."""
    architecture, name = str(model["architecture"]).lower(), str(model.get("backbone")).strip().lower()
    usual = ("none", "false", *TORCHVISION_RESNETS * (architecture == "faster-rcnn"))
    return None if ":" in architecture or name in usual else ":" not in name


def own_names(model: Mapping[str, Any]) -> list[str]:
    """The user's classes and functions that a model is built from, as `module:name`."""
    names = (str(model.get(key)) for key in ("architecture", "backbone", "attention", "box_loss"))
    return [name for name in names if ":" in name]


def check_trust(model: Mapping[str, Any], trust: str | None, option: str = "--trust {}") -> None:
    """A file alone never makes woodlight import anything: `trust` must name all of it, with commas between."""
    if not set(needed := own_names(model)) <= {name.strip() for name in (trust or "").split(",")}:
        raise WoodlightError(
            f"these weights use {' and '.join(needed)}; to import that code, add {option.format(','.join(needed))}"
        )


def run_settings(config: StrPath | None, *overrides: Mapping[str, Any]) -> Settings:
    """With no `config`, the model is that of the weights that the run starts from, or else the default."""
    settings = load_settings(config or DEFAULT_MODEL, *overrides)
    if config or not settings.train.weights:
        return settings
    model = read_card(find_weights(settings.train.weights)).model
    if own := own_names(model):  # A file alone never makes woodlight import anything.
        raise WoodlightError(f"{settings.train.weights}: holds {' and '.join(own)}; name that model's YAML too")
    if model["architecture"] not in bundled("configs"):
        raise unknown("architecture", model["architecture"], bundled("configs"))
    return load_settings(model["architecture"], {"model": model}, *overrides)


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    """The optional arguments that the caller did give, with paths as text."""
    return {k: str(v) if hasattr(v, "__fspath__") else v for k, v in values.items() if v is not None}


def data_settings(path: StrPath | None, *overrides: Mapping[str, Any] | None) -> DataSettings:
    """For commands that read data but train nothing: only `data.` keys apply."""
    values = layered(*filter(None, overrides), given({"data.path": path}))
    if other := values.keys() - {"data"}:
        raise WoodlightError(f"only 'data.' settings apply here, not '{min(other)}'")
    return DataSettings.parse(values.get("data"), "data")
