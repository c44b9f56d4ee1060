"""The version of cachepipe. The package's metadata is made from it, and is slower to read."""

VERSION = "0.3.0"
