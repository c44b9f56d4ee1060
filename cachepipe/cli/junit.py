"""Smoke tests' results as the JUnit XML that CI services show."""

import re
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from cachepipe.cli.smoke_checks import Check
from cachepipe.errors import CachepipeError

# XML 1.0 cannot hold these, even as references, and ElementTree would write them all the same.
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_junit(checks: list[Check], path: Path) -> None:
    tally = Counter("failures" if check.has_failed else check.status for check in checks)
    suites = ElementTree.Element("testsuites")
    suite = _add(
        suites,
        "testsuite",
        name="cachepipe smoke",
        tests=len(checks),
        failures=tally["failures"],
        errors=0,
        skipped=tally["skipped"],
        time=f"{sum(check.seconds for check in checks):.3f}",
    )
    for check in checks:
        case = _add(
            suite, "testcase", classname=check.dataset, name=check.name, time=f"{check.seconds:.3f}"
        )
        if check.has_failed:
            failure = _add(case, "failure", type=check.status, message=check.detail)
            failure.text = _valid(check.detail)
        elif check.status == "skipped":
            _add(case, "skipped", message=check.detail)
    ElementTree.indent(suites)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(ElementTree.tostring(suites, "utf-8", xml_declaration=True) + b"\n")
    except OSError as error:
        raise CachepipeError(f"Cannot write the report {path}: {error.strerror}.") from None


def _add(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {k: _valid(str(v)) for k, v in attributes.items()})


def _valid(text: str) -> str:
    return _NOT_XML.sub(lambda match: repr(match[0])[1:-1], text)
