import pytest

from bihrl.analysis.report.sections import Picture


@pytest.fixture(scope="module", autouse=True)
def unrendered_pictures():
    """Build the report's figures, but leave rendering to the report's own tests and to real processes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Picture, "of", lambda figure, title, caption: Picture(title, caption, ""))
        yield
