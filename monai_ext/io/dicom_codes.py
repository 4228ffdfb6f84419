"""The coded concepts of our DICOM objects: standard ones where they exist, and otherwise ours."""

from typing import Any

from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

PRIVATE_SCHEME = "99RETINASEG"
# What every object says of the program that made it.
EQUIPMENT: dict[str, Any] = {
    "manufacturer": "retinaseg",
    "manufacturer_model_name": "retinaseg",
    "device_serial_number": "none",
}
SIDES = {"R": codes.cid244.Right, "L": codes.cid244.Left}
SURFACES = {
    "ILM": codes.cid4273.ILMInternalLimitingMembrane,
    "RNFL/GCL": codes.cid4273.OuterSurfaceOfRNFL,
    "GCL/IPL": codes.cid4273.OuterSurfaceOfGCL,
    "IPL/INL": codes.cid4273.OuterSurfaceOfIPL,
    "INL/OPL": codes.cid4273.OuterSurfaceOfINL,
    "OPL/ONL": codes.cid4273.OuterSurfaceOfOPL,
    "ELM": codes.cid4273.ELMExternalLimitingMembrane,
    "IS/OS": codes.cid4273.SurfaceBetweenInnerAndOuterSegmentsOfThePhotoreceptors,
    "IB-RPE": codes.cid4273.AnteriorSurfaceOfTheRPE,
    "OB-RPE": codes.cid4273.PosteriorSurfaceOfTheRPE,
    "BM": codes.cid4273.OuterSurfaceOfTheBM,
}
THICKNESSES = {
    "ILM to BM": codes.cid4262.TotalRetinalThicknessILMToBM,
    "ILM to IB-RPE": codes.cid4262.TotalRetinalThicknessILMToRPE,
    "ILM to RNFL/GCL": codes.cid4262.RetinalNerveFiberLayerThickness,
}
# LOINC's thickness of the whole retina in each ETDRS field, which pydicom's dictionaries lack.
MACULAR_GRID = {
    field: Code(value, "LN", f"Macular Grid.{subfield} Subfield Thickness")
    for field, subfield, value in (
        ("central", "Center", "57109-1"),
        ("inner_superior", "Inner Superior", "57110-9"),
        ("inner_nasal", "Inner Nasal", "57111-7"),
        ("inner_inferior", "Inner Inferior", "57112-5"),
        ("inner_temporal", "Inner Temporal", "57113-3"),
        ("outer_superior", "Outer Superior", "57114-1"),
        ("outer_nasal", "Outer Nasal", "57115-8"),
        ("outer_inferior", "Outer Inferior", "57116-6"),
        ("outer_temporal", "Outer Temporal", "57117-4"),
    )
}
LESION_TYPES = {"IRF": codes.SCT.Edema, "SRF": codes.SCT.BodyFluid, "fluid": codes.SCT.BodyFluid}


def private_code(name: str) -> Code:
    """Our own concept, which `name` spells as ``measurements.json`` does."""
    return Code(name, PRIVATE_SCHEME, name)


def lesion_type(name: str) -> Code:
    """The nearest standard concept to a lesion class."""
    return LESION_TYPES.get(name, codes.SCT.Lesion)


def private_scheme() -> Dataset:
    """The item of CodingSchemeIdentificationSequence that declares `private_code`."""
    item = Dataset()
    item.CodingSchemeDesignator, item.CodingSchemeName = PRIVATE_SCHEME, "retinaseg"
    return item
