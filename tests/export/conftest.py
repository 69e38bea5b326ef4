import pytest

from spl_uad_hf.cli.main import main


@pytest.fixture(scope="session")
def exports(tmp_path_factory, trained_model):
    """The trained tiny CLIP's export in each precision, made by the command."""
    folders = {precision: tmp_path_factory.mktemp("export") / precision for precision in ("fp32", "int8")}
    for precision, folder in folders.items():
        assert main(["export", f"--model={trained_model}", f"--output_dir={folder}", f"--precision={precision}"]) == 0
    return folders
