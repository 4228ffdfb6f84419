"""Segmenting one scan of each size through each interface."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import requests

from benchmarks.speed.inputs import LARGEST, Inputs
from benchmarks.speed.timing import COMMAND, bundle_runner, header, process, row, seconds, table
from monai_ext import segment, segment_array
from monai_ext.io.reading import read_scan

USUAL = "Spectralis"
START_UP = {
    "`retinaseg --help`": (COMMAND, "--help"),
    "Importing what `measure` and `compare` need": (sys.executable, "-c", "import monai_ext.api"),
    "`import monai`, and nothing else": (sys.executable, "-c", "import monai"),
}


class LabelClient:
    """Asks a running `retinaseg label` as 3D Slicer does."""

    def __init__(self, url: str) -> None:
        self.url, self.session = url, requests.Session()
        self.session.trust_env = False  # No proxy.

    def ask(self, method: str, path: str, **options: object) -> requests.Response:
        response = self.session.request(method, self.url + path, **options)
        response.raise_for_status()
        return response

    def infer(self, image: str) -> None:
        query, params = {"image": image, "output": "image"}, {"result_extension": ".nrrd"}
        form = {"params": json.dumps(params)}
        self.label = self.ask("POST", "/infer/sd_retinanet", params=query, data=form).content

    def save(self, image: str) -> None:
        label = {"label": ("label.nrrd", self.label)}
        self.ask("PUT", "/datastore/label", params={"image": image}, files=label)


@contextmanager
def label_server(inputs: Inputs) -> Iterator[LabelClient]:
    """Serve a scan of each size, and wait until the ranking in the background is over."""
    studies = inputs.new_folder()
    for size in inputs.sizes:
        shutil.copyfile(inputs.scan(size), studies / f"{size}.nii.gz")
    options = ["--port", "0", "--bundle", "sd_retinanet", "-o", inputs.new_folder()]
    command = [COMMAND, "label", studies, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            serving = next(line for line in server.stdout if line.startswith("Serving"))
            client, ranked = LabelClient(serving.split()[-1]), 0
            while ranked < len(inputs.sizes):
                answer = client.session.post(f"{client.url}/activelearning/least_sure", json={})
                if answer.status_code != 400:  # That says that none is ranked yet.
                    ranked = answer.json()["ranked"]
            yield client
        finally:
            server.terminate()


def time_interfaces(inputs: Inputs, size: str) -> dict[str, object]:
    path, out = inputs.scan(size), inputs.new_folder
    cells: dict[str, object] = {
        "`retinaseg segment`": process(COMMAND, "segment", path, "-o", out()),
        # Later parts go on with this result.
        "Python, `segment`": seconds(inputs.result, size),
    }
    if size != LARGEST:
        scan = read_scan(path)
        cells["Python, `segment_array`"] = seconds(segment_array, scan.image, scan.geometry.spacing)
        cells["Python, `segment` with `fluid_3d`"] = seconds(
            segment, path, out(), bundle="fluid_3d"
        )
    if size == USUAL:
        cells["Bundle runner"] = bundle_runner("sd_retinanet", dataset_dir=path, output_dir=out())
    return cells


def run(inputs: Inputs) -> None:
    for bundle in ("sd_retinanet", "fluid_3d"):
        segment(inputs.scan("B-scan"), inputs.new_folder(), bundle=bundle)
    columns = {size: time_interfaces(inputs, size) for size in inputs.sizes}
    with label_server(inputs) as client:
        for size, cells in columns.items():
            cells["MONAI Label, segmenting"] = seconds(client.infer, size)
            cells["MONAI Label, saving a label"] = seconds(client.save, size)
    table("Interface", columns)
    print()
    header("Start-up", "Time")
    for task, command in START_UP.items():
        row(task, [process(*command).seconds])
