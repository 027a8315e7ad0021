"""The LightningModule that trains any detector, under any Trainer."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.plugins import Precision
from lightning.pytorch.utilities import GradClipAlgorithmType
from torch import Tensor
from torch import distributed as dist

from woodlight.core.classes import class_key
from woodlight.core.detections import SCORING_FLOOR, Detections, one_per_defect, select, to_xywh
from woodlight.core.errors import WoodlightError
from woodlight.core.files import StrPath
from woodlight.core.progress import log
from woodlight.core.sample import Sample
from woodlight.core.schema import layered
from woodlight.core.settings import Settings, check_trust, run_settings
from woodlight.core.weights import SEEN_DIGITS, Card, find_weights, read_card, save_weights
from woodlight.evaluation.metrics import mean_average_precision
from woodlight.evaluation.operating import choose_threshold
from woodlight.evaluation.scored import Scored
from woodlight.inference.network import TorchNetwork
from woodlight.inference.scanner import Scanner
from woodlight.line.learning import survey
from woodlight.models.detector import Detector, Targets
from woodlight.models.registry import build, resolve
from woodlight.training.batches import Batch
from woodlight.training.checkpoint import FORMAT, migrate
from woodlight.training.compiled import CompiledLosses
from woodlight.training.datamodule import FramesDataModule, own_settings
from woodlight.training.optimizers import build_optimizer, rate_factor
from woodlight.training.retention import FixedRows, model_labelled
from woodlight.training.start import class_rows, starting_classes, starting_detector
from woodlight.training.validation import frames_map

_STEPS_WORTH_COMPILING = 5000


class DetectorModule(LightningModule):
    """A bundled model or a YAML's, for `classes`, with its starting weights loaded.

    `detector` is the network that trains. `average` is its moving average, which is validated, tested and saved.
    `card` is what the weights file will say of them. `trust` is for `load_from_checkpoint`.
    """

    def __init__(
        self,
        model: StrPath | Settings | Mapping[str, Any] | None,
        classes: Sequence[str],
        settings: Mapping[str, Any] | None = None,
        *,
        trust: str | None = None,
    ) -> None:
        super().__init__()
        chosen = _settings(model, own_settings(settings, of_model=True))
        if trust is not None:
            check_trust(chosen.model, trust, "trust='{}'")
        self.settings = chosen.model_copy(update={"model": resolve(chosen.model)})
        self._earlier: Card | None = None  # of the weights that the detector holds; None while it is untrained
        if trust is None:
            self._start(list(classes))
        else:
            self._hold(build(self.settings.model, len(classes)), list(classes))
            if self.settings.train.weights or self.settings.train.pretrained:
                self.detector.freeze_pretrained()
        self._scored: list[tuple[Detections, Detections]] = []

    def _start(self, classes: list[str]) -> None:
        if self.settings.train.weights:
            self._earlier = read_card(find_weights(self.settings.train.weights))
            data = self.settings.data.model_copy(update={"width": self.settings.data.width or self._earlier.width})
            self.settings = self.settings.model_copy(update={"data": data})
        classes = starting_classes(self.settings, classes)
        self._hold(starting_detector(self.settings, classes), classes)

    def _hold(self, detector: Detector, classes: list[str]) -> None:
        self.detector, self.classes = detector.train(), classes
        self.average = copy.deepcopy(detector).requires_grad_(False)
        self.card: Card | None = None
        self._validated = self._fitted = False
        self._keep_hyperparameters()

    def _keep_hyperparameters(self) -> None:
        self.save_hyperparameters({"model": self.settings.model_dump(mode="json"), "classes": self.classes})

    @classmethod
    def load_from_checkpoint(cls, path: Any, *args: Any, trust: str | None = None, **kwargs: Any) -> Self:  # type: ignore[override]
        """A checkpoint runs no code: it loads weights-only, and a class of your own needs `trust="module:Class"`."""
        kwargs |= {"weights_only": True, "trust": trust or ""}
        return super().load_from_checkpoint(path, *args, **kwargs)

    def save(self, path: StrPath) -> Path:
        """Write the averaged weights as the `.safetensors` file that every command takes."""
        if not (self.card and (self._fitted or self._earlier)):
            raise WoodlightError("this model has not been trained; fit it before you save it")
        if not self._validated:
            log.warning(f"note: the model was never validated, so its threshold stays {self.card.threshold}")
        state = self.average.state_dict()
        tensors = {k: (v.float() if v.is_floating_point() else v).cpu().numpy() for k, v in state.items()}
        save_weights(Path(path), tensors, self.card)
        return Path(path)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Boxes and scores before NMS; from the averaged weights in eval mode."""
        return (self.detector if self.training else self.average)(images)

    @property
    def data(self) -> FramesDataModule:
        if not isinstance(data := self.trainer.datamodule, FramesDataModule):  # type: ignore[attr-defined]
            raise WoodlightError("give the Trainer a FramesDataModule or CropsDataModule itself, not its loaders")
        return data

    def setup(self, stage: str) -> None:
        if self.trainer.precision in ("16-true", "bf16-true"):
            raise WoodlightError("16 bits cannot hold a box's coordinates; use precision='bf16-mixed' or '16-mixed'")
        if stage == "predict" and self.trainer.datamodule is None:  # type: ignore[attr-defined]
            return
        data = self.data
        if self.card:  # Trained weights stay at their scale.
            self.settings = Settings.parse(layered(self.settings.model_dump(), {"data.width": self.card.width}))
        self.settings = data.adopt(self.settings)
        if self._earlier and not self._fitted and starting_classes(self.settings, data.classes) != self.classes:
            self._start(data.classes)  # Only now is it known which classes the data's settings drop.
        if list(map(class_key, data.classes)) != list(map(class_key, self.classes[: len(data.classes)])):
            raise WoodlightError(f"the model's classes are {self.classes}, but the data's are {data.classes}")
        self._keep_hyperparameters()
        if stage == "fit":
            self._prepare(data)
        if stage == "fit" or not self.card:
            self.card = self.card_for(data, trains=stage == "fit")

    def card_for(self, data: FramesDataModule, trains: bool) -> Card:
        before, chosen = self.card or self._earlier, self.settings.data
        seen = {sample.digest[:SEEN_DIGITS] for sample in data.dataset.samples if trains and sample.split != "test"}
        card = Card(
            self.settings.model,
            self.classes,
            *data.size,
            threshold=before.threshold if before else Card.threshold,
            any_size=self.detector.any_size,
            static=self.detector.static,
            data=data.dataset.name,
            rename=chosen.rename,
            only_own_classes=bool(chosen.keep) or chosen.protocol == "crops",
            seen=sorted(seen.union(before.seen if before else ())),
        )
        if before and not trains:
            return replace(card, tested=before.tested, wood=before.wood, line=before.line, int8=before.int8)
        tested = sorted({sample.digest[:SEEN_DIGITS] for sample in data.dataset.part("test")})
        scale = None if chosen.protocol == "crops" else chosen.mm_per_px  # Crops are cut from scaled images.
        return replace(card, tested=tested, wood=survey(data.dataset.part("train"), card, scale))

    def _prepare(self, data: FramesDataModule) -> None:
        """An untrained detector adapts to the boxes. A trained one keeps the classes that have none."""
        if self.settings.train.batch == 1 and max(data.size) <= 32 and not self.detector.resizes:
            raise WoodlightError("one frame of 32×32 is too little for batch norm; raise train.batch or data.width")
        truth, self._fixed = Detections.joined(data.train_truth), list[int]()
        if not (before := self.card if self._fitted else self._earlier):
            self.detector.adapt(to_xywh(truth.boxes)[:, 2:])
            self.average.load_state_dict(self.detector.state_dict())
            return
        known = [n for n, name in enumerate(self.classes) if class_key(name) in map(class_key, before.classes)]
        if lacking := np.setdiff1d(known, truth.labels).astype(int).tolist():
            network = TorchNetwork(self.average, self.trainer.strategy.root_device)
            data.train_truth, self._fixed = model_labelled(network, data.train_frames, known, lacking, before.threshold)
            added = sum(map(len, data.train_truth)) - len(truth)
            names = ", ".join(self.classes[label] for label in lacking)
            log.info(f"Keeping {names}, which the labels lack, with {added} model-labelled boxes")

    def configure_optimizers(self) -> Any:
        train, steps = self.settings.train, self.trainer.estimated_stepping_batches
        if not 0 < steps < float("inf"):  # The Trainer has no limit but time.
            steps = train.epochs * self.data.steps_per_epoch
        self.data.total_steps = int(steps)
        # A fused step unscales fp16 gradients itself, too late for clipping.
        fused = self.device.type in ("cpu", "cuda") and not getattr(self.trainer.precision_plugin, "scaler", None)
        optimizer = build_optimizer(self.detector, train, fused, self.trainer.precision == "bf16-mixed")
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_factor(train, int(steps), step))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def configure_gradient_clipping(
        self, optimizer: torch.optim.Optimizer, gradient_clip_val: Any = None, gradient_clip_algorithm: Any = None
    ) -> None:
        """The Trainer's limit, or else `train.clip`. Lightning's own bf16 plugin would refuse a fused optimiser."""
        limit = self.settings.train.clip if gradient_clip_val is None else gradient_clip_val
        Precision().clip_gradients(optimizer, limit, gradient_clip_algorithm or GradClipAlgorithmType.NORM)

    def on_train_start(self) -> None:
        wanted, gpu = self.settings.train.compile, self.device.type == "cuda"
        worthwhile = gpu and self.detector.static and (self.data.total_steps or 0) >= _STEPS_WORTH_COMPILING
        self._losses: Callable[[Tensor, Targets], dict[str, Tensor]] = self.detector.losses
        if worthwhile if wanted == "auto" else wanted:
            self._losses = CompiledLosses(self.detector, 4 * self.data.usual_boxes if gpu else None)
        self._averaged, self._live = (
            [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
            for module in (self.average, self.detector)
        )
        layouts = class_rows(self.detector, self.settings.model, len(self.classes)) if self._fixed else {}
        self._fixed_rows = FixedRows(self.detector, layouts, len(self.classes), self._fixed)
        self._fitted = True

    def training_step(self, batch: Batch, index: int = 0) -> Tensor:
        losses = self._losses(batch.images, Targets(batch.boxes, batch.labels))
        loss = torch.stack(list(losses.values())).sum()
        means = {"loss": loss, **{f"loss_{name}": part for name, part in losses.items()}}
        self.log_dict(means, on_step=False, on_epoch=True, batch_size=1, sync_dist=True)
        if self.trainer.loggers or self.trainer.progress_bar_callback:
            self.log("train_loss", loss, prog_bar=bool(self.trainer.progress_bar_callback), batch_size=1)
        return loss

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        """The average reaches back over a fixed share of the steps so far, which suits short and long runs alike."""
        super().optimizer_step(*args, **kwargs)
        self._fixed_rows.restore()
        torch._foreach_lerp_(self._averaged, self._live, 1 / max(1, self.settings.train.ema * (self.global_step + 1)))

    def on_validation_start(self) -> None:
        self._scored = []
        if self.trainer.world_size > 1:  # Each rank has its own batch norm statistics, and rank 0's are the ones saved.
            for buffer in self.average.buffers():
                dist.broadcast(buffer, 0)

    def validation_step(self, batch: Batch, index: int = 0) -> None:
        if len(batch.images):
            boxes, labels = batch.boxes.cpu().numpy(), batch.labels.cpu().numpy()
            truth = (Detections.of(*labelled)[labelled[1] >= 0] for labelled in zip(boxes, labels, strict=True))
            self._scored += zip(truth, self._detect(batch.images, SCORING_FLOOR), strict=True)

    def on_validation_epoch_end(self) -> None:
        assert self.card
        scored = self._gathered()
        self._log_scores("val", *frames_map(scored.found, scored.truth))
        if any(map(len, scored.truth)) and not self.trainer.sanity_checking:
            self.card, self._validated = replace(self.card, threshold=choose_threshold(scored.labelled())), True

    def on_test_start(self) -> None:
        self.on_validation_start()
        if self.card:
            self._scanner = Scanner(TorchNetwork(self.average, self.device), self.card)

    def test_step(self, rows: list[int], index: int = 0) -> None:
        """Images that the weights were trained or validated on are left out."""
        assert self.card
        test = self.data.dataset.part("test")
        scored = self._scan([test[row] for row in rows if not self.card.has_seen(test[row].digest)])
        self._scored += zip(scored.truth, scored.found, strict=True)

    def on_test_epoch_end(self) -> None:
        if not (scored := self._gathered()).truth:
            raise WoodlightError("the weights have seen all these test images")
        metrics = mean_average_precision(scored.found, scored.truth, self.classes)
        self._log_scores("test", metrics.map50, metrics.map50_95)

    def on_predict_start(self) -> None:
        self.on_test_start()

    def predict_step(self, batch: list[Any] | Tensor, index: int = 0) -> list[dict[str, Tensor]]:
        """One box per defect, for rows of the data's test split or for a tensor of images at the model's scale."""
        threshold = (self.card or self._earlier or Card).threshold
        if isinstance(batch, Tensor) or (batch and isinstance(batch[0], Tensor)):
            found = self._detect(batch if isinstance(batch, Tensor) else batch[0], SCORING_FLOOR)
        else:
            test = self.data.dataset.part("test")
            found = self._scan([test[row] for row in batch]).found
        shown = (one_per_defect(boxes, threshold) for boxes in found)
        return [{name: torch.from_numpy(values) for name, values in vars(boxes).items()} for boxes in shown]

    def _detect(self, images: Tensor, floor: float) -> list[Detections]:
        boxes, scores = (values.float().cpu().numpy() for values in self.average(images))
        scores = np.nan_to_num(scores)  # Those of a run that has diverged
        return [select(*pair, floor).within(0, 0, *images.shape[:1:-1]) for pair in zip(boxes, scores, strict=True)]

    def _scan(self, samples: Sequence[Sample]) -> Scored:
        with torch.autocast(self.device.type, enabled=False):
            return Scored.of(self._scanner, samples, self.classes)

    def _gathered(self) -> Scored:
        """The images of all ranks."""
        shares = [self._scored] * self.trainer.world_size
        if len(shares) > 1:
            dist.all_gather_object(shares, self._scored)
        return Scored(self.classes, [], [], *([pair[side] for share in shares for pair in share] for side in (0, 1)))

    def _log_scores(self, split: str, map50: float, map50_95: float) -> None:
        self.log(f"{split}_map50", map50, prog_bar=True, sync_dist=True, reduce_fx="max")  # All ranks agree already.
        self.log(f"{split}_map50_95", map50_95, sync_dist=True, reduce_fx="max")

    def get_extra_state(self) -> dict[str, Any]:
        """In the state dict, so that it also comes back from processes that Lightning spawns."""
        return {"card": self.card and self.card.dumps(), "fitted": self._fitted, "validated": self._validated}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._fitted, self._validated = state["fitted"], state["validated"]
        self.card = Card.loads(state["card"], Path("the checkpoint")) if state["card"] else self.card

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["woodlight_format"] = FORMAT

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        migrate(checkpoint, self.detector, self.settings)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name not in ("_losses", "_scanner")}


def _settings(model: StrPath | Settings | Mapping[str, Any] | None, overrides: dict[str, Any]) -> Settings:
    if isinstance(model, Settings | Mapping):
        return Settings.parse(layered(model.model_dump() if isinstance(model, Settings) else model, overrides))
    seed = os.environ.get("PL_GLOBAL_SEED")  # From Lightning's seed_everything
    return run_settings(model, {"seed": int(seed) % 2**31} if seed else {}, overrides)
