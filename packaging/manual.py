"""Writes the man page, bash completion and docs/commands.md from the commands' own parsers."""

from __future__ import annotations

import argparse
import re
import sys
import textwrap

from nodeprep.cli.main import COMMANDS, parser_for
from nodeprep.version import VERSION

SUMMARY = "prepare an Amazon EKS node and hand it to bootstrap.sh or nodeadm"
EXIT_STATUSES = {
    "0": "Fine.",
    "1": "A step failed, or `plan --check`, `lint` or `doctor` found something.",
    "2": "Bad usage or input. Nothing was changed.",
}
VARIABLES = {
    "AWS_EC2_METADATA_SERVICE_ENDPOINT": "The URL of the instance metadata service.",
    "AWS_EC2_METADATA_DISABLED": "With `true`, metadata is never asked for.",
    "NO_COLOR": "With any value, output has no colour.",
}
FILES = {
    "/etc/nodeprep/config.d/": "Inputs that are part of the image, read in name order.",
    "/var/lib/nodeprep/": "Records: what nodeprep owns, work owed, and the last runs.",
    "/var/lib/nodeprep-secrets/": "Saved inputs and replaced originals, which may hold secrets.",
    "/run/nodeprep/": "The run lock, and what holds for one boot.",
}


class Command:
    def __init__(self, name):
        parser = parser_for(name)
        self.name = name
        self.summary = COMMANDS[name]
        # A command that reads another program's flags gives its usage and flags in its text.
        paragraphs = parser.description.strip().split("\n\n")
        usages = [each for each in paragraphs if each.startswith("usage: ")]
        self.paragraphs = [each for each in paragraphs if each not in usages]
        self.listed_flags = re.findall(r" (--[\w-]+)", "".join(filter(_is_laid_out, paragraphs)))
        usage = " ".join([*usages, parser.format_usage()][0].split()[1:])
        self.usage = usage.replace(" [-h]", "").replace(" [--debug]", "")
        self.examples = textwrap.dedent(parser.epilog.partition("\n")[2]).splitlines()
        self.actions = [each for each in parser._actions if each.help != argparse.SUPPRESS]
        self.arguments = {
            _spelling(each): (each.help or "") % vars(each)
            for each in self.actions
            if each.dest not in ("help", "debug")
        }


def _spelling(action):
    """Unlike argparse's own, this is the same in every Python."""
    choices = "|".join(map(str, action.choices or ()))
    value = "" if action.nargs == 0 else action.metavar or choices or action.dest.upper()
    return f"{', '.join(action.option_strings)} {value}".strip()


def _is_laid_out(paragraph):
    return any(line.startswith(" ") for line in paragraph.splitlines())


def commands():
    return [Command(name) for name in COMMANDS]


def man_page():
    def roff(text):
        text = text.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq")
        text = re.sub(r"`([^`]+)`", r"\\fB\1\\fP", text)
        text = re.sub(r"[^\0-\x7f]", lambda found: f"\\[u{ord(found[0]):04X}]", text)
        return re.sub(r"(?m)^\.", r"\\&.", text)

    def table(rows):
        return [f".TP\n\\fB{roff(term)}\\fP\n{roff(text)}" for term, text in rows.items()]

    def verbatim(text):
        return f".PP\n.RS 4\n.nf\n{roff(text)}\n.fi\n.RE"

    lines = [
        f'.TH NODEPREP 8 "" "nodeprep {VERSION}" "System Administration"\n.nh\n.ad l',
        f".SH NAME\nnodeprep \\- {SUMMARY}",
        ".SH SYNOPSIS\n.B nodeprep\n.I COMMAND\n.RI [ OPTIONS ]",
        ".SH DESCRIPTION",
        "nodeprep can be run again at any moment: the same input changes nothing, changed input",
        "takes effect, and interrupted work is finished.",
        roff("Every command takes `--help`, and `--debug` to show a traceback with an error."),
        ".SH COMMANDS",
    ]
    for command in commands():
        lines += [f".SS {command.name}", roff(f"`{command.usage}`")]
        for paragraph in command.paragraphs:
            lines += [verbatim(paragraph)] if _is_laid_out(paragraph) else [".PP", roff(paragraph)]
        lines += [*table(command.arguments), verbatim("\n".join(command.examples))]
    lines += [".SH EXIT STATUS", *table(EXIT_STATUSES), ".SH ENVIRONMENT", *table(VARIABLES)]
    return "\n".join([*lines, ".SH FILES", *table(FILES)]) + "\n"


def completion():
    cases = []
    for command in commands():
        words = list(command.listed_flags)
        for action in command.actions:
            choices = " ".join(map(str, action.choices or ()))
            words += action.option_strings or choices.split()
            if action.option_strings and action.nargs != 0:
                previous = "|".join(f"{command.name}:{flag}" for flag in action.option_strings)
                cases.append(f"{previous}) words='{choices}' ;;")
        cases.append(f"{command.name}:*) words='{' '.join(words)}' ;;")
    body = textwrap.indent("\n".join(cases), " " * 12)
    return f"""\
# bash completion for nodeprep. Where no word fits, bash offers file names.
_nodeprep() {{
    local current=${{COMP_WORDS[COMP_CWORD]}} words=
    if ((COMP_CWORD == 1)); then
        words='{" ".join(COMMANDS)} --help --version'
    else
        case ${{COMP_WORDS[1]}}:${{COMP_WORDS[COMP_CWORD - 1]}} in
{body}
        esac
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
    if [[ -z $current && ${{COMPREPLY[0]}} == -* ]]; then COMPREPLY=(); fi
}}
complete -o default -F _nodeprep nodeprep
"""


def markdown():
    def table(headings, rows):
        cells = [(f"`{term}`", text) for term, text in rows.items()]
        lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in [headings, *cells]]
        return "\n".join(f"| {line} |" for line in [lines[0], "--- | ---", *lines[1:]])

    blocks = [
        "# Commands",
        "<!-- Generated from the commands' parsers by `make commands`. -->",
        "Every command takes `--help`, and `--debug` to show a traceback with an error.\n"
        "`man nodeprep` has the same text.",
        table(("Command", "Job"), COMMANDS),
    ]
    for command in commands():
        blocks += [f"## {command.name}", f"```text\n{command.usage}\n```"]
        for paragraph in command.paragraphs:
            blocks.append(f"```text\n{paragraph}\n```" if _is_laid_out(paragraph) else paragraph)
        if command.arguments:
            blocks.append(table(("Argument", "Meaning"), command.arguments))
        blocks.append("\n".join(["```sh", *command.examples, "```"]))
    blocks += ["## Exit status", table(("Status", "Meaning"), EXIT_STATUSES)]
    blocks += ["## Environment", table(("Variable", "Meaning"), VARIABLES)]
    blocks += ["## Files", table(("Path", "Content"), FILES)]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    with open(sys.argv[1], "w", encoding="utf-8") as page:
        page.write(markdown())
