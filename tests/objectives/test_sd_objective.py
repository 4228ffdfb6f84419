import pytest
import torch

from monai_ext.data.phantom import simulated_cases
from monai_ext.data.prepared import prepare_cases
from monai_ext.networks.backbones import CompactUNet
from monai_ext.networks.sd_retinanet import SDRetinaNet
from monai_ext.objectives.sd_retinanet import SDObjective
from monai_ext.schemes import LabelScheme

BOUNDARIES = ["ILM", "IS/OS", "BM"]
SCHEME = LabelScheme(BOUNDARIES, {"IRF": ["ILM", "IS/OS"], "SRF": ["IS/OS", "BM"]})
SUPERVISED = {"kl", "position", "dice", "cross_entropy", "limits"}
UNSUPERVISED = {"order", "curvature", "lesion_position", "reconstruction", "style_kl"}
SCALES = dict.fromkeys(SUPERVISED | UNSUPERVISED | {"triplet"}, 1)


def make_objective(scheme, folder, scales=SCALES, **options):
    torch.manual_seed(0)
    cases = simulated_cases(1, shape=(64, 48, 1), spacing_um=(30, 125, 250))
    prepared = prepare_cases(cases, scheme=scheme, spacing_um=(30, 125), cache_dir=folder)
    network = SDRetinaNet(backbone=CompactUNet(channels=(8, 8), depths=(0, 1)), scheme=scheme)
    return SDObjective(
        network=network, scheme=scheme, cases=prepared, scales=scales, amp=False, **options
    )


def mixed_batch():
    """Fully labelled, layers only, lesions only, one class, and unlabelled."""
    torch.manual_seed(1)
    rows = torch.tensor([10.0, 20.0, 30.0]).view(1, 3, 1) + torch.rand(5, 3, 24)
    rows[2:] = torch.nan
    inside = torch.ones(5, 1, 40, 24, dtype=torch.bool)
    inside[:, :, :3] = False
    limits = torch.full((5, 2, 3, 24), torch.nan)
    limits[2, 0, 2] = 25
    return {
        "limits": limits,
        "image": torch.rand(5, 1, 40, 24),
        "rows": rows,
        "lesions": (torch.rand(5, 2, 40, 24) > 0.9).float(),
        "graded": torch.tensor([[1, 1], [0, 0], [1, 1], [1, 0], [0, 0]], dtype=torch.bool),
        "incomplete": torch.zeros(5, 2, dtype=torch.bool),
        "inside": inside,
    }


def terms_and_gradient(objective, batch):
    torch.manual_seed(2)
    objective.zero_grad()
    terms = objective(batch)
    sum(terms.values()).backward()
    gradients = [parameter.grad for parameter in objective.parameters()]
    return terms, torch.cat([gradient.flatten() for gradient in gradients if gradient is not None])


@pytest.mark.parametrize("filler", [0.0, 1.0, torch.nan])
def test_ungraded_and_padded_labels_change_no_loss_or_gradient(tmp_path, filler):
    objective, batch = make_objective(SCHEME, tmp_path), mixed_batch()
    terms, gradient = terms_and_gradient(objective, batch)
    assert set(terms) == UNSUPERVISED | SUPERVISED
    assert gradient.isfinite().all()
    batch["lesions"][~batch["graded"]] = filler
    batch["lesions"][:, :, :3] = filler
    changed_terms, changed_gradient = terms_and_gradient(objective, batch)
    assert changed_terms == terms
    assert changed_gradient.equal(gradient)


@pytest.mark.parametrize("learned_style", [True, False])
def test_unlabelled_bscans_alone_train_both_heads(tmp_path, learned_style):
    objective, batch = make_objective(SCHEME, tmp_path, learned_style=learned_style), mixed_batch()
    batch["rows"][:], batch["limits"][:], batch["graded"][:] = torch.nan, torch.nan, False
    batch |= {"affine_image": batch["image"].flip(3), "restyled_image": batch["image"] ** 2}
    terms, gradient = terms_and_gradient(objective, batch)
    assert gradient.isfinite().all()
    assert set(terms) | {"style_kl"} == UNSUPERVISED | {"triplet"}
    assert ("style_kl" in terms) == learned_style
    assert set(objective.eval().preview(batch)) == {"overlay", "reconstruction"}
    assert objective.network.boundary_head.output.weight.grad.any()
    assert objective.network.lesion_head.output.weight.grad.any()


def test_a_scheme_may_have_no_lesions(tmp_path):
    batch = mixed_batch()
    batch |= {key: batch[key][:, :0] for key in ("lesions", "graded", "incomplete")}
    terms = make_objective(LabelScheme(BOUNDARIES), tmp_path)(batch)
    assert set(terms) == UNSUPERVISED | {"kl", "position", "limits"}
    assert all(term.isfinite() for term in terms.values())


def test_terms_without_a_scale_are_left_out(tmp_path):
    objective = make_objective(SCHEME, tmp_path, {"kl": 1, "dice": 2, "order": 0})
    assert set(objective(mixed_batch())) == {"kl", "dice"}


def test_a_batch_that_misses_every_label_still_gives_a_step(tmp_path):
    unlabelled = {name: part[4:] for name, part in mixed_batch().items()}
    terms, gradient = terms_and_gradient(make_objective(SCHEME, tmp_path, {"kl": 1}), unlabelled)
    assert terms == {"kl": 0} and not gradient.any()
