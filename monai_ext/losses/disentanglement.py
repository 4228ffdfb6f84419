"""Losses that separate anatomy from style.

The triplets compare a B-scan with an affine view, which keeps its style, and a restyled view, which
keeps its anatomy.
"""

from torch import Tensor
from torch.nn.functional import cosine_similarity

from monai_ext.losses.boundary import masked_mean
from monai_ext.topology import Topology


def reconstruction_loss(reconstruction: Tensor, image: Tensor, retina: Tensor) -> Tensor:
    """Mean absolute error in a boolean mask, so that shrinking the retina earns no gradient."""
    return masked_mean((reconstruction - image).abs(), retina)


def style_kl_loss(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL divergence of the style from a standard normal, averaged over its dimensions."""
    return (mean**2 + log_variance.exp() - 1 - log_variance).mean() / 2


def style_triplet_loss(original: Tensor, affine: Tensor, restyled: Tensor) -> Tensor:
    """Positive when a style ``(N, dimensions)`` is nearer the restyled view's than the affine's."""
    lead = cosine_similarity(original, restyled) - cosine_similarity(original, affine)
    return lead.relu().mean()


def anatomy_triplet_loss(original: Topology, affine: Topology, restyled: Topology) -> Tensor:
    """Positive when restyling changes boundaries or lesions more than the affine change does."""
    height = original.lesions.shape[2]

    def boundary_distance(view: Topology) -> Tensor:
        return (((original.rows - view.rows) / height) ** 2).mean(dim=(1, 2))

    def lesion_distance(view: Topology) -> Tensor:
        shared = (original.lesions * view.lesions).sum(dim=(1, 2, 3))
        return 1 - (2 * shared + 1) / ((original.lesions + view.lesions).sum(dim=(1, 2, 3)) + 1)

    distances = (boundary_distance, lesion_distance)
    boundaries, lesions = ((distance(restyled) - distance(affine)).relu() for distance in distances)
    return (boundaries + lesions).mean()
