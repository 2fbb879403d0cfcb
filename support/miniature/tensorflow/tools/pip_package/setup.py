from setuptools import Distribution, setup

_VERSION = "2.1.0"

REQUIRED_PACKAGES = [
    "numpy >= 1.16.0, < 2.0",
    "six >= 1.12.0",
    'enum34 >= 1.1.6;python_version<"3.4"',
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
