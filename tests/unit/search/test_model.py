"""Where the embedding model comes from."""

import shutil

import huggingface_hub
import pytest
from huggingface_hub import constants

from tests.unit.search.helpers import OFFICE, index, modules_after, names
from toolcrib.access.caller import LOCAL
from toolcrib.search.embedding import (
    DEFAULT_MODEL,
    Embedder,
    ModelMissing,
    download_model,
    find_model,
)


def test_a_folder_serves_the_vectors_made_by_name_without_the_hub_library(crib, tmp_path):
    index(crib, *OFFICE)
    download_model(tmp_path / "model")
    code = f"""
import os, toolcrib
os.environ["TOOLCRIB_EMBEDDING_MODEL"] = {str(tmp_path / "model")!r}
assert toolcrib.Client().search("will it rain")[0].name == "weather__forecast"
"""
    assert "huggingface_hub" not in modules_after(code)


def test_another_model_gets_vectors_of_its_own(crib, process, tmp_path):
    index(crib, *OFFICE)
    download_model(tmp_path / "model")
    with (tmp_path / "model/tokenizer.json").open("a") as file:
        file.write("\n")
    other = process(embedding_model=str(tmp_path / "model"))
    assert names(other, "will it rain") == []
    index(other)
    assert names(other, "will it rain")[0] == "weather__forecast"


def test_a_cached_file_with_the_wrong_checksum_is_refused(tmp_path, monkeypatch):
    _, tokenizer, _ = find_model(DEFAULT_MODEL)
    copy = tmp_path / tokenizer.parent.relative_to(constants.HF_HUB_CACHE)
    shutil.copytree(tokenizer.parent, copy)
    (copy / "tokenizer.json").write_text("{}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(ModelMissing, match="wrong checksum"):
        Embedder(DEFAULT_MODEL).embed(["text"])


def test_a_failed_download_is_not_tried_on_each_search(process, tmp_path, monkeypatch):
    tries = []

    def offline(*arguments, **options):
        tries.append(arguments)
        raise ConnectionError

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    index(app := process(embedding_model=DEFAULT_MODEL), *OFFICE)
    for _ in range(3):
        assert "could not be downloaded" in app.search.find(LOCAL, "refund").note
    assert len(tries) == 1


def test_a_model_that_cannot_run_is_reported(process, tmp_path):
    for name in ("model.onnx", "tokenizer.json"):
        (tmp_path / name).write_text("junk")
    index(app := process(embedding_model=str(tmp_path)), *OFFICE)
    assert names(app, "refund") == ["billing__refund"]
    assert "model.onnx" in app.indexer.status().model_error
