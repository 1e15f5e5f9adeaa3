"""The build checks each function's size by a table, which has to follow the template."""

import runpy
from pathlib import Path

import yaml

from tests.aws.stack import BUILT_TEMPLATE, ROOT


def test_the_build_counts_every_layer_of_every_function():
    counted = runpy.run_path(ROOT / "infra/build_layer.py")["LAYERS"]
    template = yaml.safe_load(BUILT_TEMPLATE.read_text())

    for resource in template["Resources"].values():
        if not resource["Type"].endswith("::Function"):
            continue
        properties = resource["Properties"]
        layers = properties.get("Layers", [])
        if resource["Type"] == "AWS::Serverless::Function":
            layers = template["Globals"]["Function"]["Layers"] + layers
        folder = Path(properties.get("CodeUri") or properties["Code"]).name
        assert len(counted[folder]) == len(layers), folder
