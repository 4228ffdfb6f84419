"""Segmenting one scan of each size through each interface, with both bundles."""

import json
import subprocess
from collections.abc import Iterator
from urllib.request import ProxyHandler, Request, build_opener

from benchmarks.speed.inputs import SIZES, Inputs
from benchmarks.speed.timing import (
    COMMAND,
    Cost,
    bundle_runner,
    header,
    peak_gb,
    process,
    row,
    seconds,
)
from monai_ext import segment

BUNDLES = ("sd_retinanet", "fluid_3d")


def warm_label_requests(inputs: Inputs, size: str) -> Iterator[Cost]:
    """For each bundle, the second request for the scan, as 3D Slicer makes it."""
    studies = inputs.scan(size).parent
    command = [COMMAND, "label", studies, "--port", "0", "-o", inputs.new_folder()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stdout if line.startswith("Serving")).split()[-1]
            form = f"params={json.dumps({'result_extension': '.nrrd'})}".encode()

            def infer(bundle: str) -> None:
                request = Request(f"{url}/infer/{bundle}?image=scan", form)
                build_opener(ProxyHandler({})).open(request).read()

            for bundle in BUNDLES:
                infer(bundle)
                yield Cost(seconds(infer, bundle), peak_gb(server.pid))
        finally:
            server.terminate()


def run(inputs: Inputs) -> None:
    scans, out = [inputs.scan(size) for size in SIZES], inputs.new_folder
    requests = zip(*(list(warm_label_requests(inputs, size)) for size in SIZES), strict=True)
    header("With its report", *SIZES)
    for bundle, costs in zip(BUNDLES, requests, strict=True):
        commands = (process(COMMAND, "segment", s, "-o", out(), "--bundle", bundle) for s in scans)
        row(f"`{bundle}`, command", commands)
        runners = (bundle_runner(bundle, dataset_dir=scan, output_dir=out()) for scan in scans)
        row(f"`{bundle}`, bundle runner", runners)
        segment(scans[0], out(), bundle=bundle)
        row(f"`{bundle}`, warm Python", (seconds(segment, s, out(), bundle=bundle) for s in scans))
        row(f"`{bundle}`, warm MONAI Label, no report", costs)
