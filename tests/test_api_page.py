import runpy
from pathlib import Path


def test_the_api_page_is_current():
    script = runpy.run_path(str(Path(__file__).parent.parent / "docs" / "build_api.py"))
    assert script["PAGE"].read_text("utf-8") == script["build"](), "Run python docs/build_api.py."
