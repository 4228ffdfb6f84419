"""One Ignite trainer for every objective."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import ignite.distributed as idist
import torch
from ignite.engine import Engine, Events
from monai.engines.trainer import Trainer
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset

from monai_ext.allocator import reuse_freed_memory
from monai_ext.engines.distributed import default_workers, sum_over_ranks
from monai_ext.errors import InputError
from monai_ext.losses.weighting import Weighting
from monai_ext.precision import autocast_dtype, choose_device


class ObjectiveTrainer(Trainer):
    """Minimise a weighted sum of named loss terms.

    After each epoch ``state.metrics`` holds every term's mean and weight, and their weighted
    sum, equal on all ranks.
    ``state.output`` is one decollated item, as MONAI's handlers expect: the step's terms, and their
    weighted sum as ``"loss"``.

    Args:
        objective: Holds the networks and maps a batch to its terms, leaving out those without valid
            entries. Its ``preview(batch)`` gives named RGB pictures.
        dataset: Item i is the whole batch of step i, drawn from that number alone, so that resumed
            and distributed runs need no sampler state.
        lr_scheduler: Stepped after every batch.
        num_workers: The processes that build batches; by default see `default_workers`.
    """

    def __init__(
        self,
        *,
        objective: nn.Module,
        weighting: Weighting,
        dataset: Dataset,
        optimizer: torch.optim.Optimizer,
        lr_scheduler: torch.optim.lr_scheduler.LRScheduler,
        max_epochs: int,
        epoch_length: int,
        device: torch.device | str,
        max_gradient_norm: float = math.inf,
        seed: int = 0,
        num_workers: int | None = None,
        train_handlers: Sequence[Any] = (),
    ) -> None:
        reuse_freed_memory()
        device = choose_device(device)
        self.objective = objective.to(device)
        self.weighting = weighting
        self.optimizer = optimizer
        self.lr_scheduler = lr_scheduler
        self.max_gradient_norm = max_gradient_norm
        self.seed = seed
        self.gradient_scaler = torch.GradScaler(
            device.type, enabled=autocast_dtype(device) == torch.float16
        )
        self._forward = objective
        if torch.distributed.is_initialized():
            self._forward = DistributedDataParallel(objective, find_unused_parameters=True)
        self._history: dict[str, list[float]] = defaultdict(list)
        loader = DataLoader(
            dataset,
            batch_size=None,
            sampler=self._remaining_steps(),
            num_workers=default_workers(device) if num_workers is None else num_workers,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),  # Keeps the global one alike in resumed runs.
        )
        super().__init__(device, max_epochs, loader, epoch_length=epoch_length, decollate=False)
        self.add_event_handler(Events.EPOCH_STARTED, self._start_epoch)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._end_epoch)
        self._register_handlers(train_handlers)

    def run(self) -> None:  # type: ignore[override]
        """Train the epochs that remain."""
        try:
            super().run()
        except torch.OutOfMemoryError as error:
            raise InputError(
                f"training stopped at step {self.state.iteration}: the GPU's memory ran out. Free "
                "it or give --device cpu, and repeat the command to resume"
            ) from error

    @property
    def stateful_parts(self) -> dict[str, Any]:
        """Everything with a ``state_dict`` that resuming needs."""
        names = ("objective", "weighting", "optimizer", "lr_scheduler", "gradient_scaler")
        return {name: getattr(self, name) for name in names}

    def _remaining_steps(self) -> Iterator[int]:
        ranks, total = idist.get_world_size(), self.state.max_epochs * self.state.epoch_length
        yield from range(self.state.iteration * ranks + idist.get_rank(), total * ranks, ranks)

    def _start_epoch(self) -> None:
        torch.manual_seed(hash((self.seed, self.state.epoch, idist.get_rank())))
        self._history.clear()
        self.objective.train()

    def _weights(self) -> dict[str, float]:
        total = self.state.max_epochs * self.state.epoch_length
        return self.weighting((self.state.iteration - 1) / total)

    def _iteration(self, engine: Engine, batchdata: dict[str, Tensor]) -> list[dict[str, float]]:  # type: ignore[override]
        device = self.state.device
        self.state.batch = {k: v.to(device, non_blocking=True) for k, v in batchdata.items()}
        weights = self._weights()
        terms = {n: term for n, term in self._forward(self.state.batch).items() if n in weights}
        self.optimizer.zero_grad()
        loss = torch.stack([weights[name] * term for name, term in terms.items()]).sum()
        self.gradient_scaler.scale(loss).backward()
        self.gradient_scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(self.objective.parameters(), self.max_gradient_norm)
        # One transfer, as each makes the host wait for a GPU.
        total, steepness, *figures = torch.stack([loss, norm, *terms.values()]).tolist()
        values = dict(zip(terms, figures, strict=True))
        if broken := [name for name, value in values.items() if not math.isfinite(value)]:
            raise self._diverged(f"the loss {', '.join(broken)}")
        # Under float16 the scaler expects overflows and skips those steps.
        if not math.isfinite(steepness) and not self.gradient_scaler.is_enabled():
            raise self._diverged("the gradient")
        self.gradient_scaler.step(self.optimizer)
        self.gradient_scaler.update()
        self.lr_scheduler.step()
        for name, value in values.items():
            self._history[name].append(value)
        return [{"loss": total, **values}]

    def _diverged(self, what: str) -> InputError:
        return InputError(
            f"training stopped at step {self.state.iteration}: {what} is not finite. The last "
            "completed epoch's checkpoint is intact; check the labels or lower the learning rate"
        )

    def _end_epoch(self) -> None:
        weights = self._weights()
        totals = torch.tensor([[sum(self._history[n]), len(self._history[n])] for n in weights])
        totals = sum_over_ranks(totals.float())
        means = {
            name: total / count
            for name, (total, count) in zip(weights, totals.tolist(), strict=True)
            if count
        }
        self.weighting.end_epoch(means)
        self.state.metrics = {
            "loss/total": sum(weights[name] * mean for name, mean in means.items()),
            **{f"loss/{name}": mean for name, mean in means.items()},
            **{f"weight/{name}": weight for name, weight in weights.items()},
            "learning_rate": self.lr_scheduler.get_last_lr()[0],
        }
