"""What the MONAI Label plug-in does in 3D Slicer, for an interpreter that has ``slicer-core``.

Usage: ``slicer_session.py PLUGIN_CLIENT_FOLDER URL FOLDER``. For each scan it stores what an axial
view shows and the map that it saved, as ``NAME.npz``.
"""

import sys
from pathlib import Path

import numpy as np
import requests
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

sys.path.insert(0, sys.argv[1])
from client import MONAILabelClient

URL, FOLDER = sys.argv[2], Path(sys.argv[3])
Logic = slicer.vtkSlicerSegmentationsModuleLogic
logic = Logic()
client = MONAILabelClient(URL, str(FOLDER), "slicer")


def storage_for(node, path):
    storage = node.GetScene().AddNewNodeByClass("vtkMRMLVolumeArchetypeStorageNode")
    storage.SetFileName(str(path))
    return storage


def load(scene, path, kind):
    node = scene.AddNewNodeByClass(kind)
    assert storage_for(node, path).ReadData(node)
    return node


def voxels(node):
    """A view of a volume as B-scan, row, A-scan."""
    image = node.GetImageData()
    return vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])


def strings(names):
    array = vtk.vtkStringArray()
    for name in names:
        array.InsertNextValue(name)
    return array


def axial_view(volume, size=200):
    """The middle slice as Slicer's red view draws it, top row first, and its width in mm."""
    bounds = [0.0] * 6
    volume.GetRASBounds(bounds)
    low, high = np.reshape(bounds, (3, 2)).T
    slicer.vtkMRMLSliceNode.GetAxialSliceToRASMatrix(axial := vtk.vtkMatrix3x3())
    right, up = (np.array([axial.GetElement(i, axis) for i in range(3)]) for axis in (0, 1))
    width_mm, height_mm = np.abs([right, up]) @ (high - low)
    steps = (np.arange(size) + 0.5) / size - 0.5
    ras = (
        (low + high) / 2 + steps[:, None] * width_mm * right - steps[:, None, None] * height_mm * up
    )
    volume.GetRASToIJKMatrix(matrix := vtk.vtkMatrix4x4())
    to_ijk = np.reshape(matrix.GetData(), (4, 4))
    i, j, k = np.rint(ras @ to_ijk[:3, :3].T + to_ijk[:3, 3]).astype(int).transpose(2, 0, 1)
    return voxels(volume)[k, j, i], (height_mm, width_mm)


def run_model(scene, segmentation, model, name):
    options = {"result_extension": ".nrrd", "result_dtype": "uint8"}
    path, params = client.infer(model, name, options)
    result = load(scene, path, "vtkMRMLLabelMapVolumeNode")
    names = sorted(params["label_names"], key=params["label_names"].get)
    assert Logic.ImportLabelmapToSegmentationNode(result, segmentation, strings(names))
    return voxels(result).copy()


def export(scene, segmentation, segments, volume):
    exported = scene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode")
    assert Logic.ExportSegmentsToLabelmapNode(segmentation, strings(segments), exported, volume)
    return exported


def submit(exported, name, segments):
    path = FOLDER / "export.nii.gz"
    assert storage_for(exported, path).WriteData(exported)
    info = [{"name": segment, "idx": n} for n, segment in enumerate(segments, start=1)]
    return client.save_label(name, str(path), params={"label_info": info})["graded_bscans"]


def grade_next_sample(segments):
    scene, sample = slicer.vtkMRMLScene(), client.next_sample("random", {})
    logic.SetMRMLScene(scene)  # This registers the segmentations' representations.
    name, download = sample["id"], FOLDER / sample["name"]
    download.write_bytes(requests.get(f"{URL}/datastore/image", {"image": name}).content)
    algorithm, digest = slicer.util.extractAlgoAndDigest(sample["checksum"])
    assert slicer.util.computeChecksum(algorithm, str(download)) == digest
    volume = load(scene, download, "vtkMRMLScalarVolumeNode")
    segmentation = scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    segmentation.SetReferenceImageGeometryParameterFromVolumeNode(volume)
    for segment in segments:
        segmentation.GetSegmentation().AddEmptySegment(segment, segment)

    run_model(scene, segmentation, "sd_retinanet", name)
    run_model(scene, segmentation, "fluid_3d", name)
    replaced = export(scene, segmentation, segments, volume)
    assert segments.index("IRF") + 1 not in voxels(replaced)
    assert not submit(replaced, name, segments)
    proposal = run_model(scene, segmentation, "sd_retinanet", name)

    edit = export(scene, segmentation, segments, volume)
    top = (voxels(edit)[1] > 0).argmax(axis=0)[40:60]
    for lift in (1, 2, 3):  # Raise the ILM on B-scan 1.
        voxels(edit)[1, top - lift, np.arange(40, 60)] = 1
    edit.GetImageData().Modified()
    assert Logic.ImportLabelmapToSegmentationNode(edit, segmentation, strings(segments))
    exported = export(scene, segmentation, segments, volume)
    assert submit(exported, name, segments) == {"layers": [1]}
    view, size_mm = axial_view(volume)
    np.savez(FOLDER / name, view=view, size_mm=size_mm, proposal=proposal, saved=voxels(exported))


info = client.info()
for _ in range(info["datastore"]["total"]):
    grade_next_sample(info["labels"])
