"""Find what in user-data will fail, be ignored or break on replay, without running any of it.

A FILE may also be an eksctl ClusterConfig or a Karpenter EC2NodeClass. The exit status is 1 on
any warning or error. To silence a rule on one line, add a comment:  # nodeprep: ignore=RULE
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from nodeprep.cli import options, output
from nodeprep.diagnose.lint.findings import AL2, AL2023, ERROR, INFO, WARNING, Finding
from nodeprep.diagnose.lint.linter import lint
from nodeprep.host.sources import read_source

EXAMPLES = [
    "nodeprep lint user-data.txt --image al2023",
    "nodeprep lint cluster.yaml ec2nodeclass.yaml --json",
]

_COLOURS = {ERROR: "red", WARNING: "yellow", INFO: "cyan"}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="user-data in any encoding, or -")
    parser.add_argument(
        "--image", choices=(AL2, AL2023), help="the image to check for; by default the input's own"
    )
    parser.add_argument(
        "--partial", action="store_true", help="EKS or Karpenter will add the join to this file"
    )
    parser.add_argument(
        "--manifests-only",
        action="store_true",
        help="pass over files with no ClusterConfig, EC2NodeClass, NodeConfig or NodePrep",
    )
    options.add_json(parser)


def main(arguments: Namespace) -> int:
    settings = {name: getattr(arguments, name) for name in ("image", "partial", "manifests_only")}
    found = [
        (path, finding)
        for path in arguments.files
        for finding in lint(read_source(path), path, **settings)
    ]
    if arguments.json:
        several = len(arguments.files) > 1
        entries = [{**f.as_json(), **({"file": path} if several else {})} for path, f in found]
        output.show_json({"findings": entries})
    else:
        print("\n".join([*(_line(finding) for _, finding in found), _total([f for _, f in found])]))
    return 1 if any(finding.severity != INFO for _, finding in found) else 0


def _line(finding: Finding) -> str:
    severity = output.coloured(finding.severity, _COLOURS[finding.severity])
    part = f" (part {finding.part})" if finding.part else ""
    where, message = output.printable(str(finding.where)), output.printable(finding.message)
    return f"{where}: {severity} [{finding.rule}]{part}: {message}"


def _total(findings: list[Finding]) -> str:
    counts = {name: sum(finding.severity == name for finding in findings) for name in _COLOURS}
    words = [f"{n} {name}{'s' * (n > 1 and name != INFO)}" for name, n in counts.items() if n]
    return ", ".join(words) or "no findings"
