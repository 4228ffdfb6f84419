"""The loop over HTTP against ``retinaseg label``, through the client that 3D Slicer uses."""

import hashlib
import json
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import monai_ext
from monai_ext.inference.bundles import build, copy_bundle, load_bundle, load_segmenter
from monai_ext.io.label_maps import write_label_map
from monai_ext.io.reading import read_scan
from monai_ext.label_server.ranking import doubt
from monai_ext.label_server.segments import Segments
from monai_ext.simulator.eye import simulate_eye
from monai_ext.volume import Segmentation

MONAILabelClient = pytest.importorskip("monailabel.client").MONAILabelClient
requests = pytest.importorskip("requests")
sitk = pytest.importorskip("SimpleITK")  # Slicer reads results with it.

SHAPE = (248, 128, 3)
FILES = {
    "ann-right": "ann/ann-right.nii.gz",
    "bob-left": "bob/bob-left.mha",
    "cy-pictures": "cy/cy-pictures",
}
SLICER_INFER = {"result_extension": ".nrrd", "result_dtype": "uint8"}


def write_studies(folder):
    eyes = {
        name: simulate_eye(shape=SHAPE, lesions=["IRF"], seed=seed)
        for seed, name in enumerate(FILES)
    }
    paths = {name: folder / file for name, file in FILES.items()}
    for path in paths.values():
        path.parent.mkdir(parents=True)
    for name in ("ann-right", "bob-left"):
        scan = eyes[name].scan
        image = sitk.GetImageFromArray(scan.image.transpose(2, 0, 1))
        image.SetSpacing([scan.geometry.spacing[axis] / 1000 for axis in (1, 0, 2)])
        image.SetOrigin((1.5, -2.0, 7.0))
        image.SetDirection((0, 1, 0, -1, 0, 0, 0, 0, 1))
        sitk.WriteImage(image, paths[name])
    paths["cy-pictures"].mkdir()
    for index, bscan in enumerate(eyes["cy-pictures"].scan.image.transpose(2, 0, 1)):
        Image.fromarray(bscan).save(paths["cy-pictures"] / f"bscan_{index}.png")
    (folder / "cut-short.nii").write_bytes(b"\0" * 100)
    return eyes


def weakened_bundle(folder):
    """The default bundle with a fault that a few steps mend: it finds fluid everywhere."""
    bundle = copy_bundle("sd_retinanet", folder / "sd_retinanet")
    weights = torch.load(bundle / "models" / "model.pt")
    weights["lesion_head.output.weight"].zero_()
    classes = build(load_bundle(bundle), "scheme").lesions
    background, first, *others = weights["lesion_head.output.bias"].chunk(1 + len(classes))
    background.zero_(), first.fill_(1e-3), *(other.fill_(-20) for other in others)
    torch.save(weights, bundle / "models" / "model.pt")
    return bundle


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def server(serving, tmp_path_factory):
    root = tmp_path_factory.mktemp("label")
    eyes, bundle = write_studies(root / "studies"), weakened_bundle(root)
    originals = contents(root / "studies") | contents(bundle)
    with serving(root, "--bundle", bundle, "fluid_3d") as served:
        client = MONAILabelClient(served.url, str(root), "slicer")
        yield SimpleNamespace(root=root, url=served.url, client=client, eyes=eyes, bundle=bundle)
    log = "".join(served.log)
    assert not any(name in log for name in FILES), log
    assert not list((root / "tmp").glob("retinaseg-label-*"))
    assert contents(root / "studies") | contents(bundle) == originals


def voxels(image):
    """The ``(H, W, D)`` array of one of these tests' images."""
    return sitk.GetArrayFromImage(image).transpose(1, 2, 0)


def assert_same_place(first, second):
    for getter in ("GetSize", "GetOrigin", "GetSpacing", "GetDirection"):
        np.testing.assert_allclose(getattr(first, getter)(), getattr(second, getter)(), atol=1e-6)


def infer(server, name, model="sd_retinanet", **options):
    path, params = server.client.infer(model, name, SLICER_INFER | options)
    return sitk.ReadImage(path), params


def save(server, name, labels, like, segments):
    """Export as Slicer does: values count the listed segments, whatever their ``idx``."""
    image = sitk.GetImageFromArray(labels.transpose(2, 0, 1).astype(np.int16))
    image.CopyInformation(like)
    sitk.WriteImage(image, path := server.root / "export.nii.gz")
    label_info = [{"name": name, "idx": index + 2} for index, name in enumerate(segments)]
    return server.client.save_label(name, str(path), params={"label_info": label_info})


def train(server, model):
    server.client.train_start(model, {"max_epochs": 1, "steps_per_epoch": 40})
    while (task := server.client.train_status())["status"] in ("SUBMITTED", "RUNNING"):
        time.sleep(0.5)
    assert task["status"] == "DONE", "\n".join(task["details"])
    return server.client.info()["train_stats"][model]


@pytest.mark.parametrize("model", ["sd_retinanet", "fluid_3d"])
def test_results_equal_the_commands_and_overlay_the_served_scan(server, model, tmp_path):
    bundle = server.bundle if model == "sd_retinanet" else model
    paths = [server.root / "studies" / file for file in FILES.values()]
    for outcome in monai_ext.segment(paths, tmp_path, bundle=bundle, report=False):
        result, params = infer(server, name := outcome.folder.name, model)
        names = params["label_names"]
        assert list(names.values()) == list(range(1, len(names) + 1))
        lesions = sitk.ReadImage(outcome.folder / "lesions.nii.gz")
        classes = json.loads((outcome.folder / "measurements.json").read_text())["lesion_labels"]
        expected = np.array([0, *(names[lesion] for lesion in classes)])[voxels(lesions)]
        if model == "sd_retinanet":
            layers = voxels(sitk.ReadImage(outcome.folder / "layers.nii.gz"))
            expected = np.where(expected > 0, expected, layers)
        np.testing.assert_array_equal(voxels(result), expected)

        download = requests.get(f"{server.url}/datastore/image", {"image": name})
        (path := server.root / "download.nrrd").write_bytes(download.content)
        np.testing.assert_array_equal(voxels(sitk.ReadImage(path)), server.eyes[name].scan.image)
        assert_same_place(result, sitk.ReadImage(path))
        np.testing.assert_allclose(result.GetDirection(), np.eye(3).ravel())


def test_the_loop(server):
    client, studies = server.client, server.root / "studies"
    info = client.info()
    segments = info["labels"]
    assert list(info["models"]) == list(info["trainers"]) == ["sd_retinanet", "fluid_3d"]
    assert (info["datastore"]["total"], info["datastore"]["completed"]) == (4, 0)

    segmenter = load_segmenter(server.bundle)
    scans = {name: read_scan(studies / file) for name, file in FILES.items()}
    by_doubt = sorted(scans, key=lambda name: -doubt(scans[name], segmenter(scans[name])))
    samples = [client.next_sample(next(iter(info["strategies"])), {}) for _ in FILES]
    assert [sample["id"] for sample in samples] == by_doubt
    for sample in samples:  # Slicer reuses a download of the same name, unless this differs.
        download = requests.get(f"{server.url}/datastore/image", {"image": sample["id"]}).content
        assert sample["checksum"] == f"SHA256:{hashlib.sha256(download).hexdigest()}"
        assert sample["id"] == sample["PatientID"] and sample["id"] not in sample["name"]

    for sample in samples[:2]:
        refusal = requests.post(f"{server.url}/train/sd_retinanet")
        assert refusal.status_code == 400 and "a further patient" in refusal.text
        name, volume = sample["id"], sitk.ReadImage(sample["path"])
        result, before = infer(server, name)
        labels = voxels(result)
        assert "nothing in it is graded" in save(server, name, labels, volume, segments)["warning"]

        truth = server.eyes[name].annotation
        rows = np.stack([truth.boundaries[boundary] for boundary in segmenter.scheme.boundaries])
        fluid = truth.lesions["IRF"].mask.astype(np.uint8)
        exact = Segments(tuple(segments)).flatten(Segmentation(segmenter.scheme, fluid, rows))
        labels[..., 1] = exact[..., 1]
        saved = save(server, name, labels, volume, segments)
        assert saved["graded_bscans"] == {
            part: [1] for part in ("layers", "fluid", "IRF", "SRF") if part in ("layers", *segments)
        }
        kept = sitk.ReadImage(client.download_label(name, "final"))
        np.testing.assert_array_equal(voxels(kept), labels)
        shown, params = infer(server, name, show_saved_label=True)
        np.testing.assert_array_equal(voxels(shown), labels)
        assert list(params["label_names"]) == segments
    assert client.info()["datastore"]["completed"] == 2
    assert client.next_sample("random", {})["id"] not in by_doubt[:2]
    assert client.next_sample("saved", {})["id"] in by_doubt[:2]

    stats = train(server, "sd_retinanet")
    assert stats["adopted"] and stats["error_after"] < stats["error_before"], stats
    cases = json.loads(Path(stats["run"], "datalist.json").read_text())["cases"]
    assert sorted((case["split"], "boundaries" in case) for case in cases) == [
        ("train", False),
        ("train", True),
        ("validation", True),
    ]
    _, after = infer(server, name)
    assert after["weights_sha256"] == load_segmenter(stats["run"]).weights_hash
    assert after["weights_sha256"] != before["weights_sha256"]
    assert client.next_sample("least_sure", {})["id"] == by_doubt[2]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "elsewhere.invalid"}, 400),
        ({"Origin": "http://elsewhere.invalid"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_only_local_programs_are_answered(server, headers, status):
    assert server.url.startswith("http://127.0.0.1:")
    response = requests.get(f"{server.url}/info/", headers=headers)
    assert response.status_code == status
    assert "access-control-allow-origin" not in response.headers


def test_a_path_never_names_a_scan(server):
    scan = server.eyes["ann-right"].scan
    write_label_map(outside := server.root / "outside.nii", scan.image, scan.geometry)
    for image in (str(outside), "../outside.nii"):
        in_params = {"params": json.dumps({"image": image})}
        for response in (
            requests.get(f"{server.url}/datastore/image", {"image": image}),
            requests.post(f"{server.url}/infer/sd_retinanet", params={"image": image}),
            requests.post(f"{server.url}/infer/sd_retinanet?image=ann-right", in_params),
        ):
            assert response.status_code == 400 and "not among the studies" in response.text


@pytest.mark.parametrize(
    ("method", "route", "body", "message"),
    [
        ("POST", "infer/sd_retinanet?image=cut-short", None, "cut-short.nii"),
        ("POST", "infer/spleen?image=ann-right", None, "no such model"),
        ("POST", "activelearning/first", None, "no such strategy"),
        ("POST", "train/sd_retinanet", {"max_epochs": "$1 + 1"}, "valid integer"),
        ("POST", "train/sd_retinanet", {"max_epoch": 3}, "max_epoch: Extra"),
        ("DELETE", "datastore/image?id=ann-right", None, "only reads scans"),
        ("DELETE", "datastore/label?id=ann-right&tag=final", None, "only reads scans"),
    ],
)
def test_bad_requests_are_explained(server, method, route, body, message):
    response = requests.request(method, f"{server.url}/{route}", json=body)
    assert response.status_code == 400 and message in response.json()["detail"]


def test_a_label_of_another_size_is_refused(server):
    sitk.WriteImage(sitk.Image(9, 8, 3, sitk.sitkUInt8), path := server.root / "cropped.nrrd")
    route = f"{server.url}/datastore/label?image=ann-right"
    response = requests.put(route, files={"label": (path.name, path.read_bytes())})
    assert response.status_code == 400 and "on the scan's grid" in response.text
