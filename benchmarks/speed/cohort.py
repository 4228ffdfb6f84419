"""One more 496×768×61 volume in a cohort, files in to files out, beside the baselines."""

import shutil
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import torch
from monai.inferers import sliding_window_inference
from monai.networks.nets import DynUNet
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed.inputs import Inputs
from benchmarks.speed.timing import COMMAND, header, process, row, seconds
from monai_ext.inference.bundles import build, load_bundle, load_segmenter

BSCANS, BASELINE_BSCANS, EXTRA_VOLUMES = 61, 3, 16
MATRIX_SIDE = 4096


def one_more_volume(inputs: Inputs, cohort: list[Path], bundle: str, *, amp: bool) -> float:
    """The difference between a long run and a run of one, for each further volume."""

    def run(scans: list[Path]) -> None:
        places = {"dataset_dir": scans, "output_dir": inputs.new_folder()}
        build(load_bundle(bundle, report=False, amp=amp, **places), "evaluator").run()

    run(cohort[:1])
    return (seconds(run, cohort) - seconds(run, cohort[:1])) / (len(cohort) - 1)


@torch.inference_mode()
def nnunet_volume(mirrors: list[list[int]]) -> float:
    """The network that nnU-Net plans for these scans, in float32 as its CPU predictor runs it.

    Its reading, resampling and writing are left out, which favours it.
    """
    filters = [32, 64, 128, 256, 512, 512, 512, 512]
    network = DynUNet(2, 1, 9, [3] * 8, [1] + [2] * 7, [2] * 7, filters).eval()
    network(patch := torch.rand(1, 1, 512, 768))

    def predict() -> torch.Tensor:
        return sum(network(patch.flip(axes)).flip(axes) for axes in mirrors)

    return BSCANS * median(seconds(predict) for _ in range(BASELINE_BSCANS))


@torch.no_grad()
def share_of_matrix_rate(path: Path) -> None:
    segmenter = load_segmenter("sd_retinanet", device="cpu", amp=False)  # Integers go uncounted.
    image, network = segmenter.preprocessing({"image": path})["image"][None], segmenter.network
    with FlopCounterMode(display=False) as counter:
        for bscan in image.split(1, dim=-1):  # The counter sees only this thread.
            segmenter.inferer(bscan, network)
    taken = min(seconds(segmenter.inferer, image, network) for _ in range(3))
    matrix = torch.rand(MATRIX_SIDE, MATRIX_SIDE)
    peak = 2 * MATRIX_SIDE**3 / min(seconds(torch.mm, matrix, matrix) for _ in range(5))
    rate = counter.get_total_flops() / taken
    print(
        f"\nThe 2D network and decoding in float32: {counter.get_total_flops() / 1e9:.0f} GFLOP "
        f"in {taken:.2f} s, {rate / peak:.0%} of a matrix product's {peak / 1e9:.0f} GFLOP/s."
    )


@torch.no_grad()
def beside_the_papers_3d_network(path: Path) -> None:
    """Both start from the same working-grid volume. Speed does not depend on the weights."""
    segmenter = load_segmenter("fluid_3d", device="cpu")
    image = segmenter.preprocessing({"image": path})["image"][None].as_tensor()
    ours = min(seconds(segmenter.inferer, image, segmenter.network.eval()) for _ in range(3))
    config = load_bundle("fluid_3d", "train.json", "paper.json")
    network, window = build(config, "network_def").eval(), config["inferer#window"]
    theirs = seconds(sliding_window_inference, image, window, 1, network, overlap=0.5)
    print(f"The 3D network: {ours:.2f} s; the paper's in float32 windows: {theirs:.1f} s.")


def run(inputs: Inputs) -> None:
    scans, folder = inputs.given or [inputs.scan("Spectralis")], inputs.new_folder()
    cohort = [
        shutil.copyfile(scan, folder / f"{index}_{scan.name}")
        for index, scan in enumerate(islice(cycle(scans), 1 + EXTRA_VOLUMES))
    ]
    baselines = nnunet_volume([[], [2], [3], [2, 3]]), nnunet_volume([[]])
    header("One more volume", "Time", "nnU-Net's time over it", "Without mirroring")
    row("nnU-Net", [f"{baselines[0]:.0f} s; {baselines[1]:.0f} s without mirroring", "", ""])
    for bundle, amp in (("sd_retinanet", True), ("sd_retinanet", False), ("fluid_3d", True)):
        ours = one_more_volume(inputs, cohort, bundle, amp=amp)
        ratios = (f"{baseline / ours:.0f}" for baseline in baselines)
        row(f"`{bundle}`{'' if amp else ' in float32'}", [ours, *ratios])
    share_of_matrix_rate(scans[0])
    beside_the_papers_3d_network(scans[0])
    whole = process(COMMAND, "segment", scans[0], "-o", inputs.new_folder())
    print(f"One volume with its report, as a whole process: {whole}.")
    print(f"--help: {process(COMMAND, '--help').seconds:.2f} s.")
