"""Starts bootstrap.sh, with the daemons' starts that nodeprep will make itself left out.

The script restarts a runtime whether or not its config has changed, and that restarts kubelet
before its own files are complete. So bash is given a `systemctl` function that passes over
`start` and `restart` of the named units, also in its helpers. No script's text is touched.
"""

from __future__ import annotations

from typing import Sequence

from nodeprep.cluster.calls import VARIABLES
from nodeprep.engine.context import Context
from nodeprep.handoff.hook import IN_JOINER
from nodeprep.handoff.image import SCRIPT
from nodeprep.handoff.script.invocation import Invocation
from nodeprep.host.locks import RUN_DIRECTORY

# `aws eks wait cluster-active` alone may take 20 minutes.
_SECONDS = 3600.0
_PRELUDE_PATH = f"{RUN_DIRECTORY}/prelude.bash"
_PRELUDE = """\
systemctl() {
  case ${1-} in start | restart) ;; *) command systemctl "$@"; return ;; esac
  local word words=("$1") named=
  for word in "${@:2}"; do
    case " $NODEPREP_STARTS " in *" ${word%.service}.service "*) continue ;; esac
    words+=("$word")
    [[ $word == -* ]] || named=yes
  done
  [[ -z $named ]] || command systemctl "${words[@]}"
}
"""


def launch(context: Context, call: Invocation, left_to_nodeprep: Sequence[str]) -> None:
    environ: dict[str, str | None] = {
        **dict.fromkeys(VARIABLES),
        **context.needs.environment,
        **call.environ,
        IN_JOINER: "1",
    }
    if left_to_nodeprep:
        context.records.write(_PRELUDE_PATH, _PRELUDE)
        environ.update(BASH_ENV=_PRELUDE_PATH, NODEPREP_STARTS=" ".join(left_to_nodeprep))
    unfinished = bytearray()

    def show(chunk: bytes) -> None:
        # Whole lines only, so that a secret is never split past the redactor.
        *lines, rest = (unfinished + chunk).split(b"\n")
        unfinished[:] = rest
        if lines:
            context.progress("bootstrap.sh: " + b"\n  ".join(lines).decode(errors="replace"))

    context.host.processes.run(
        [SCRIPT, *call.argv], environ=environ, seconds=_SECONDS, on_output=show
    )
