"""Fine-tune the served model on the saved labels, and serve the result only if it is better."""

from statistics import fmean

from ignite.engine import Engine, Events
from pydantic import BaseModel, ConfigDict, Field

from monai_ext.data.datalist import Entry, write_entries
from monai_ext.engines.fine_tuning import CONFIGS
from monai_ext.engines.scores import Scores
from monai_ext.errors import InputError
from monai_ext.inference.bundles import load_workflow
from monai_ext.io.reading import read_scan
from monai_ext.label_server.saved_labels import SavedLabels
from monai_ext.label_server.served_model import OUTCOME, Run, RunVerdict, ServedModel
from monai_ext.label_server.splits import Sides, split_patients
from monai_ext.label_server.studies import content_key
from monai_ext.label_server.workspace import next_version


class TrainingOptions(BaseModel):
    """All that a request may set. Only numbers pass, so nothing in it is ever evaluated."""

    model_config = ConfigDict(extra="forbid")

    max_epochs: int = Field(default=10, gt=0)
    steps_per_epoch: int = Field(default=100, gt=0)


def retrain(model: ServedModel, labels: SavedLabels, options: TrainingOptions) -> Run:
    """Run the served bundle's own fine-tuning into a new folder, and judge it on held-out patients.

    Raises:
        InputError: If too little is graded.
    """
    sides = split_patients(model, labels)
    bundle, folder = model.bundle, next_version(model.runs_folder)
    folder.mkdir(parents=True)
    datalist = folder / "datalist.json"
    write_entries(datalist, _entries(labels, sides))
    graded = [labels.studies.source(name) for name in labels.graded()]
    trained_on, held_out = (
        [content_key(source) for source in graded if labels.studies.patient(source) in side]
        for side in sides
    )
    outcome = RunVerdict(trained_on=trained_on, held_out=held_out, epochs=options.max_epochs)
    outcome.write(folder / OUTCOME)

    def note_progress(trainer: Engine) -> None:
        outcome.epoch = trainer.state.epoch
        outcome.write(folder / OUTCOME)

    workflow = load_workflow(
        bundle,
        *CONFIGS,
        datalist=datalist,
        lesions=dict(model.scheme.lesions),  # An earlier run may have left out an ungraded class.
        output_dir=folder,
        cache_dir=labels.workspace / "cache" / "prepared",
        epochs=options.max_epochs,
        steps_per_epoch=options.steps_per_epoch,
    )
    workflow.initialize()
    workflow.trainer.add_event_handler(Events.EPOCH_COMPLETED, note_progress)
    workflow.run()

    scores = Scores.read(folder)
    outcome.error_before = scores.start.error
    outcome.error_after = (scores.trained or scores.start).error
    outcome.adopted, figures = scores.improved, scores.kept.overall
    if dices := [value for name, value in figures.items() if name.startswith("dice/")]:
        outcome.dice = fmean(dices)
    outcome.write(folder / OUTCOME)
    return Run(folder, outcome)


def _entries(labels: SavedLabels, sides: Sides) -> list[Entry]:
    """Every readable scan trains, with or without labels, except those of held-out patients."""
    entries, saves = [], labels.newest()
    for name, source in labels.studies.sources.items():
        entry = labels.entry(source, saves.get(name))
        entry.split = "validation" if entry.patient in sides.held_out else "train"
        if entry.boundaries or entry.lesions:
            entries.append(entry)
        elif entry.split == "train":
            try:
                read_scan(source)
            except InputError:
                continue
            entries.append(entry)
    return entries
