"""The version of the package, the chart, the images and the CRDs. Run `make generate` after changing it."""

VERSION = "0.2.0"
