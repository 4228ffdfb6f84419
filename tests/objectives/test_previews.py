import torch
from PIL import ImageColor

from monai_ext.objectives.previews import LEGEND_PX, Strip, draw_preview
from monai_ext.report.colours import BOUNDARY_COLOURS, LESION_COLOURS
from monai_ext.schemes import LabelScheme

SCHEME = LabelScheme(["ILM", "BM"], {"IRF": ["ILM", "BM"], "SRF": ["ILM", "BM"]})


def colours(picture):
    return set(map(tuple, picture.reshape(-1, 3).tolist()))


def test_a_preview_draws_what_each_strip_has_and_names_every_colour():
    image, lesions = torch.zeros(2, 1, 60, 30), torch.zeros(2, 2, 60, 30)
    rows = torch.tensor([10.0, 50.0]).view(1, 2, 1).repeat(2, 1, 30)
    ungraded = rows.clone()
    ungraded[:, 0] = torch.nan
    lesions[0, :, 20:40, 5:25] = 1
    strips = {"": Strip(image, lesions, ungraded), " ": Strip(image, None, rows)}
    picture = draw_preview(strips, SCHEME)
    half = len(picture) // 2
    first, second = colours(picture[:half, LEGEND_PX:]), colours(picture[half:, LEGEND_PX:])
    ilm, membrane = (ImageColor.getrgb(BOUNDARY_COLOURS[name]) for name in SCHEME.boundaries)
    assert second == {(0, 0, 0), ilm, membrane}
    assert ilm not in first
    assert len(first - second) == 2  # The coarse mark has both classes' stripes.
    legend = {ilm, *(ImageColor.getrgb(LESION_COLOURS[name]) for name in SCHEME.lesions)}
    assert legend <= colours(picture[:, :LEGEND_PX])
