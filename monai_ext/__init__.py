"""Retinal OCT layer and lesion segmentation for MONAI bundles."""

import os

__version__ = "0.1.0"

# These libraries report usage to their makers unless told otherwise before they are imported.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
