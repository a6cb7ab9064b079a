"""One Ray instance for the tests of this folder that share it."""

import pytest


@pytest.fixture(scope="package")
def shared_ray(ray_folder):
    """It ends with this folder's tests, since `resources.executor: auto` uses a Ray that is running."""
    from rebe_core.engine.on_ray.executor import embedded_ray

    with embedded_ray():
        yield
