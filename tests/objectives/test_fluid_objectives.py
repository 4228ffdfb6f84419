import pytest
import torch
from torch.nn import functional

from monai_ext.networks.fluid_net import Architecture, FluidNet
from monai_ext.objectives.fluid import (
    CrossViewLearning,
    MutualLearning,
    UncertaintyAwareMeanTeacher,
)

TINY = Architecture(channels=(4, 8), encoder_blocks=(1, 1), decoder_blocks=(1,), dropout=0)


def network(**options):
    torch.manual_seed(0)
    return FluidNet(lesion_classes=2, architecture=TINY, **options)


@pytest.fixture
def batch():
    """A densely graded patch, one with a single class on one B-scan, and an unlabelled one."""
    generator = torch.Generator().manual_seed(1)
    labels = torch.randint(3, (3, 12, 10, 4), generator=generator)
    graded = torch.zeros(3, 2, 4, dtype=torch.bool)
    graded[0], graded[1, 0, 2] = True, True
    return {
        "image": torch.rand(3, 1, 12, 10, 4, generator=generator),
        "lesions": functional.one_hot(labels).movedim(-1, 1)[:, 1:].float(),
        "graded": graded,
    }


def terms_and_gradients(batch):
    objective = MutualLearning(network(), amp=False)
    terms = objective(batch)
    sum(terms.values()).backward()
    return terms, [parameter.grad for parameter in objective.parameters()]


def test_ungraded_labels_change_no_loss_or_gradient(batch):
    spoilt = batch["lesions"].where(batch["graded"][:, :, None, None], torch.nan)
    expected = terms_and_gradients(batch)
    assert set(expected[0]) == {"dice", "cross_entropy", "consistency"}
    torch.testing.assert_close(terms_and_gradients({**batch, "lesions": spoilt}), expected)


def test_dense_labels_give_the_ordinary_losses(batch):
    dense = {key: value[:1] for key, value in batch.items()}
    objective = MutualLearning(network(decoders=["transposed"]), amp=False)
    logits, lesions = objective.network(dense["image"]), dense["lesions"]
    everything = torch.cat([1 - lesions.sum(dim=1, keepdim=True), lesions], dim=1)
    predicted, axes = logits.softmax(dim=1)[:, 1:], (0, 2, 3, 4)
    dice = (2 * (predicted * lesions).sum(axes) + 1) / ((predicted + lesions).sum(axes) + 1)
    expected = {
        "dice": 1 - dice.mean(),
        "cross_entropy": functional.cross_entropy(logits, everything),
    }
    torch.testing.assert_close(objective(dense), expected)


def test_an_ungraded_class_is_not_taught_to_be_absent(batch):
    objective = MutualLearning(network(decoders=["transposed"]), amp=False)
    partial = {key: value[1:2] for key, value in batch.items()}
    head = objective.network.decoders[0].head
    as_background = objective(partial)
    with torch.no_grad():
        for parameter in head.parameters():
            parameter.copy_(parameter[[2, 1, 0]])
    torch.testing.assert_close(objective(partial), as_background)


def test_fluid_of_either_kind_is_learned_as_the_sum_of_both(batch):
    dense = {key: value[:1] for key, value in batch.items()}
    fluid = dense["lesions"].sum(dim=1, keepdim=True)
    objective = MutualLearning(network(decoders=["transposed"]), amp=False)
    coarse = objective(dense | {"lesions": fluid.expand(-1, 2, -1, -1, -1)})["cross_entropy"]
    predicted = objective.network(dense["image"]).softmax(dim=1)[:, 1:].sum(dim=1, keepdim=True)
    bias = objective.network.decoders[0].head.bias
    gradients = (
        torch.autograd.grad(loss, bias)
        for loss in (coarse, functional.binary_cross_entropy(predicted, fluid))
    )
    torch.testing.assert_close(*gradients)


class Pointwise(torch.nn.Module):
    """Two decoders that are both sure of a lesion wherever a voxel is bright."""

    decoders = (None, None)

    def decode_all(self, image):
        lesion = 60 * (image.round() - 0.5)
        return [torch.cat([-lesion, lesion, lesion - 60], dim=1)] * 2


def test_pseudo_labels_follow_the_mirror(batch):
    image, objective = batch["image"], CrossViewLearning(Pointwise(), amp=False)
    batch["lesions"] = torch.cat([image.round(), 0 * image], dim=1)
    assert max(objective(batch | {"plain": image}).values()) < 1e-4
    assert objective(batch | {"plain": 1 - image})["consistency"] > 1.5


def test_the_teacher_trails_the_student_and_gets_no_gradient(batch):
    student = network(decoders=["transposed"])
    objective = UncertaintyAwareMeanTeacher(student, total_steps=10, decay=0.5, passes=2, amp=False)
    objective(batch)
    bias, start = student.decoders[0].head.bias, student.decoders[0].head.bias.detach().clone()
    for trailing in (0.5, 0.75, 0.875):
        bias.data = start + 1
        terms = objective(batch)
        torch.testing.assert_close(objective.teacher.decoders[0].head.bias, start + trailing)
    terms["consistency"].backward()
    assert bias.grad.abs().sum() > 0
    assert all(parameter.grad is None for parameter in objective.teacher.parameters())
    assert "consistency" not in objective({key: value[:2] for key, value in batch.items()})


def test_the_preview_shows_the_graded_bscan_and_each_decoder(batch, monkeypatch):
    monkeypatch.setattr("monai_ext.objectives.fluid.draw_preview", lambda strips, _: strips)
    (strips,) = MutualLearning(network()).eval().preview(batch).values()
    reference, *decoders = strips.values()
    assert [strip.lesions.shape for strip in decoders] == [(3, 2, 12, 10)] * 3
    assert torch.equal(reference.lesions[1], batch["lesions"][1, ..., 2])
