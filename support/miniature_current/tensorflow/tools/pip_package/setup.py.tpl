from setuptools import Distribution, setup

_VERSION = "0.0.0"

REQUIRED_PACKAGES = [
    "numpy >= 1.26.0",
    "six >= 1.12.0",
    "keras >= 3.10.0",
]


class BinaryDistribution(Distribution):
    def has_ext_modules(self):
        return True


setup(
    name="tensorflow",
    version=_VERSION,
    install_requires=REQUIRED_PACKAGES,
    packages=["tensorflow", "tensorflow.python"],
    package_data={"tensorflow.python": ["*.so"]},
    distclass=BinaryDistribution,
)
