"""Write a scan's measurements as a DICOM structured report (TID 1500), with its identifiers."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from monai_ext import __version__
from monai_ext.io import dicom_codes
from monai_ext.io.dicom import without_pydicom_messages
from monai_ext.io.dicom_codes import private_code
from monai_ext.io.dicom_seg import SERIES_NUMBER, source_headers
from monai_ext.io.guards import naming_failures
from monai_ext.io.source import ScanSource

NL_PER_MM3 = 1000
RETINA = "ILM to BM"

Measured = Mapping[str, Any]
Group = (
    sr.MeasurementsAndQualitativeEvaluations | sr.VolumetricROIMeasurementsAndQualitativeEvaluations
)


@without_pydicom_messages()
def write_dicom_report(
    path: str | Path, source: ScanSource, segmentation: Dataset, measured: Measured
) -> None:
    """Write a group of measurements for each layer and lesion. Withheld values are left out.

    Args:
        segmentation: What `write_dicom_segmentation` returned, whose segments lesions refer to.
        measured: The content of ``measurements.json``.
    """
    with naming_failures(source.path):
        groups = [
            *_thickness_groups(measured),
            *_lesion_groups(measured, segmentation),
            _quality_group(measured),
        ]
        program = sr.DeviceObserverIdentifyingAttributes(
            uid=generate_uid(entropy_srcs=["retinaseg", __version__]), name="retinaseg"
        )
        content = sr.MeasurementReport(
            sr.ObservationContext(
                observer_device_context=sr.ObserverContext(codes.DCM.Device, program)
            ),
            procedure_reported=codes.DCM.OpticalCoherenceTomography,
            imaging_measurements=groups,
        )
        report = sr.ComprehensiveSR(
            evidence=[*source_headers(source), segmentation],
            content=content,
            series_instance_uid=generate_uid(),
            series_number=SERIES_NUMBER + 1,
            sop_instance_uid=generate_uid(),
            instance_number=1,
            is_complete=True,
            software_versions=__version__,
            series_description="Retinal measurements (research use only)",
            **dicom_codes.EQUIPMENT,
        )
    report.CodingSchemeIdentificationSequence = [dicom_codes.private_scheme()]  # type: ignore[list-item]
    report.save_as(path)


def _site(measured: Measured, part: str | None = None) -> list[sr.FindingSite]:
    side = dicom_codes.SIDES.get(measured["eye"])
    return [sr.FindingSite(codes.SCT.Retina, side, private_code(part) if part else None)]


def _group(name: str, measured: Measured, **content: Any) -> Group:
    kind = (
        sr.VolumetricROIMeasurementsAndQualitativeEvaluations
        if "referenced_segment" in content
        else sr.MeasurementsAndQualitativeEvaluations
    )
    return kind(
        tracking_identifier=sr.TrackingIdentifier(identifier=name),
        finding_sites=_site(measured),
        **content,
    )


def _thickness_groups(measured: Measured) -> Iterator[Group]:
    for layer, mean_um in measured["mean_thickness_um"].items():
        thickness = dicom_codes.THICKNESSES.get(layer) or private_code(f"{layer} thickness")
        grid = dicom_codes.MACULAR_GRID if layer == RETINA else {}
        by_field = {"": mean_um, **measured["etdrs_thickness_um"].get(layer, {})}
        values = [
            sr.Measurement(
                grid.get(field, thickness),
                value_um,
                codes.UCUM.Micrometer,
                derivation=codes.SCT.Mean,
                finding_sites=_site(measured, field) if field else None,
            )
            for field, value_um in by_field.items()
            if value_um is not None
        ]
        if values:
            yield _group(layer, measured, method=thickness, measurements=values)


def _lesion_groups(measured: Measured, segmentation: Dataset) -> Iterator[Group]:
    numbers = {item.SegmentLabel: item.SegmentNumber for item in segmentation.SegmentSequence}
    series = sr.SourceSeriesForSegmentation(
        segmentation.ReferencedSeriesSequence[0].SeriesInstanceUID
    )
    for lesion in measured["lesion_volume_nl"]:
        content: dict[str, Any] = {"measurements": list(_sizes(measured, lesion))}
        if lesion in numbers:  # A union, such as fluid, has no segment of its own.
            content["referenced_segment"] = sr.ReferencedSegment(
                segmentation.SOPClassUID,
                segmentation.SOPInstanceUID,
                numbers[lesion],
                source_series=series,
            )
        if content["measurements"]:
            yield _group(lesion, measured, finding_type=dicom_codes.lesion_type(lesion), **content)


def _sizes(measured: Measured, lesion: str) -> Iterator[sr.Measurement]:
    volume = codes.SCT.Volume, codes.UCUM.CubicMillimeter, NL_PER_MM3
    kinds: Sequence[tuple[str, str | None, Code, Code, int]] = [
        ("lesion_volume_nl", None, *volume),
        *((f"lesion_volume_{mm}mm_nl", f"central_{mm}mm", *volume) for mm in (1, 3, 6)),
        (
            "lesion_surface_area_mm2",
            None,
            private_code("surface area"),
            codes.UCUM.SquareMillimeter,
            1,
        ),
        ("lesion_cross_section_mm2", None, codes.SCT.Area, codes.UCUM.SquareMillimeter, 1),
    ]
    for key, part, name, unit, per_unit in kinds:
        if (value := measured[key].get(lesion)) is not None:
            sites = _site(measured, part) if part else None
            yield sr.Measurement(name, round(value / per_unit, 9), unit, finding_sites=sites)


def _quality_group(measured: Measured) -> Group:
    """Only the flags' codes, since their sentences name folders."""
    flags = [
        sr.QualitativeEvaluation(private_code("flag"), private_code(flag.partition(":")[0]))
        for flag in measured["flags"]
    ]
    share = sr.Measurement(
        private_code("valid_fraction"), measured["valid_fraction"], codes.UCUM.NoUnits
    )
    return _group("quality", measured, measurements=[share], qualitative_evaluations=flags)
