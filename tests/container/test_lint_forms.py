"""lint objects to the form of a script exactly when real cloud-init fails to run it."""

from nodeprep.diagnose.lint.linter import lint
from rigs.user_data import READS_SHELL, indent, mime, script

__test__ = READS_SHELL


def test_lint_and_cloud_init_agree(boot):
    forms = {
        "clean": lambda text: text,
        "crlf": lambda text: text.replace("\n", "\r\n"),
        "mixed-line-ends": lambda text: text[:-1] + "\r\n",
        "indented": indent,
        "indented-below": lambda text: indent(text).lstrip(),
        "blank-first-line": lambda text: "\n" + text,
        "no-shebang": lambda text: text.partition("\n")[2],
    }
    parts = [form(script(f"touch /run/ran-{name}")) for name, form in forms.items()]
    text = mime(*parts)
    node = boot("plain", user_data=text, nodeprep=False)
    ran = [name for name in forms if node.exists(f"/run/ran-{name}")]
    faulted = {f.part for f in lint(text.encode(), "input") if f.severity == "error"}
    assert ran == [name for number, name in enumerate(forms, 1) if number not in faulted]
    assert ran == ["clean", "crlf", "indented-below"]
