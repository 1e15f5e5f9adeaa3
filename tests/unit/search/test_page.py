"""The examples of docs/search.md work as they are written."""

import shutil

from tests.e2e.test_examples import blocks, shell
from tests.unit.search.helpers import OFFICE, index, tool
from toolcrib.search.embedding import DEFAULT_MODEL, find_model

PAGE = "docs/search.md"


def test_the_searches_find_their_tools(crib, tmp_path):
    index(crib, *OFFICE, tool("github__create_issue"))
    output = shell(blocks(PAGE, "sh")[0], tmp_path)
    assert output.splitlines()[1].startswith("billing__refund")
    assert output.splitlines()[-1].startswith("github__create_issue")


def test_the_labelled_queries_are_scored(crib, tmp_path):
    index(crib, *OFFICE)
    (tmp_path / "queries.jsonl").write_text(blocks(PAGE, "json")[0])
    assert "misses 0 of 2" in shell(f"cd '{tmp_path}'; toolcrib eval queries.jsonl", tmp_path)


def test_the_downloaded_folder_serves_as_the_model(crib, tmp_path):
    index(crib, *OFFICE)
    download, export = blocks(PAGE, "sh")[1].splitlines()
    # The files come from the cache, to the places where `hf` puts them: this needs no network.
    _, _, model, *files, _, folder = download.split()
    assert model == DEFAULT_MODEL
    for name, cached in zip(files, find_model(model)[:2], strict=True):
        assert cached.as_posix().endswith(name)
        (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(cached, tmp_path / folder / name)
    output = shell(f"cd '{tmp_path}'; {export}; toolcrib search 'will it rain'", tmp_path)
    assert output.splitlines()[1].startswith("weather__forecast")
