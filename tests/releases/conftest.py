import shutil

import pytest

from tests.releases import usage


@pytest.fixture(scope="module", params=usage.RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path_factory):
    """A copy of a release's folder, which is the current folder while its tests run."""
    folder = shutil.copytree(request.param, tmp_path_factory.mktemp("release") / request.param.name)
    with usage.workspace(folder, tmp_path_factory.mktemp("hub")):
        yield folder


@pytest.fixture(scope="module")
def model(release):
    return usage.load_base()


@pytest.fixture(scope="module")
def service(release):
    """Today's service, on the release's NASA_HOME."""
    with usage.serving() as running:
        yield running
