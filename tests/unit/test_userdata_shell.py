"""The shell reader gives bootstrap.sh the arguments that real bash gives it."""

import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeprep.userdata.boot import Boot
from nodeprep.userdata.parts import read_user_data
from nodeprep.userdata.shell import syntax
from rigs.user_data import BOOTSTRAP, READS_SHELL, run, script

__test__ = READS_SHELL

# JOIN is the script's path, and DIR an empty folder. Each is run, so it touches nothing else.
SCRIPTS = r"""
JOIN a 'b c' "d e" f\ g '' "" a"b"'c' \$x "\$x" "a\b" 'a\b' $'a\tb'
----
JOIN a \
  b\
c "d\
e" # f
----
A=1 B="x  y"; C=$A$B; JOIN $B "$B" ${A}z "$C" $A$A=b a=$A,b=$A
----
E=; JOIN a $E "$E" b$E ${E:-d} ${E-d} ${U:-"p q"} ${U:-p q} "${U:-"p q"}" ${E:+x}
----
A=x; JOIN ${A:+--flag "$A y"} ${A:+"$A"} ${A:+--k=$A} ${U:=new} $U ${#A} "${A:?unset}"
----
V=https://h.example.com/a/b.c
JOIN ${V#https://} ${V##*/} ${V%.*} ${V%%.*} ${V/h/H} ${V//./-} ${V^^}
----
A=(one "two three"); A+=(four); JOIN "${A[@]}" ${A[@]} "${A[*]}" ${A[1]} $A ${#A[@]} x"${A[@]}"y
----
A=(
  --a 1  # why
  --b "2 3"
)
S="${A[@]}"; N=(); JOIN "${A[@]}" "$S" "${N[@]}"
----
export A=1 B="2 3"; declare -r C=4; readonly D=5; A+=x; JOIN $A "$B" $C $D
----
f() { local A=$1; shift; JOIN "$A" "$@" $#; }; A=outer; f 1 "2 3" 4; JOIN $A
----
function never { JOIN no; }
main() {
  JOIN yes
}
main "$@"
----
retry() { for i in 1 2 3; do "$@" && return 0; sleep 0; done; }; retry JOIN a "b c"
----
T=; A=--x; [[ -n "$T" ]] && A="$A --t"; [ -z "$T" ] && A="$A --u"
test a = b || A+=" --v"; JOIN "$A"
----
M=spot; if [ "$M" = od ]; then L=1; elif [[ $M == sp* ]]; then L=2; else L=3; fi; JOIN $L
----
N=5; if [ $N -gt 3 -a ! -z x ]; then JOIN big; else JOIN small; fi
----
M=b; case $M in a) L=1;; b|c) L=2;; *) L=3;; esac; JOIN $L
----
L=; for x in a=1 b=2; do L="${L:+$L,}$x"; done; JOIN $L
----
for x in a b c; do [ $x = b ] && continue; [ $x = c ] && break; JOIN $x; done
----
A=1; (A=2); A=3 true; echo | A=4; JOIN $A
----
true || JOIN b; JOIN a; false && JOIN c; ! false && JOIN d; exit 0; JOIN e
----
A=1 2>/dev/null && for i do :; done; JOIN $A
----
JOIN a\
\
b c\
d 2>/dev/null
----
true && JOIN a 2>&1 | cat > /dev/null
----
JOIN a > DIR/log 2>&1 b; > DIR/log JOIN c
----
X=$(JOIN inner); { JOIN block; } >> DIR/log; if ! JOIN tested; then :; fi
----
# JOIN comment
echo JOIN "JOIN 'x" > /dev/null; : JOIN; test -f JOIN; cat JOIN > /dev/null; JOIN real
----
cat > /dev/null <<EOF; JOIN after
JOIN no, it's text
  EOF
EOF
JOIN last
----
N=demo
cat > DIR/env <<EOF
NAME=$N
LATER=\$N-x
EOF
N=changed; . DIR/env; JOIN $NAME $LATER
----
cat <<-'END' | tee DIR/s > /dev/null
<tab>#!/bin/bash
<tab>JOIN "$1" "${SEEN:-no}" "${UNSEEN:-no}"
<tab>END
export SEEN=yes; UNSEEN=yes; bash DIR/s one
----
echo 'A=1' > DIR/e; printf '%s=%s\n' B 2 C 3 >> DIR/e; echo -e 'D=4\nE=5' | tee -a DIR/e
source DIR/e; JOIN $A$B$C$D$E
----
echo 'JOIN @NAME@' > DIR/t; sed -i 's/@NAME@/demo/g' DIR/t; cp DIR/t DIR/u; cd DIR; bash -e ./u
----
echo 'JOIN $A $B' > DIR/t; set -a; A=1; set +a; B=2 sh DIR/t
----
bash -c 'JOIN "$1" b' name a; bash -euo pipefail <<EOF
JOIN c
EOF
echo JOIN d | sh; eval "JOIN 'e f'"
----
env A=1 nohup timeout 600 nice -n 1 JOIN a; command JOIN b; time bash -x JOIN c
S=JOIN; $S d; exec JOIN e; JOIN f
----
read -r -d '' A <<EOF
--a
--b
EOF
printf -v B '%s-%s' x y; set -- p q; JOIN "$A" $B "$@"
----
for ((i=0; i<1; i++)); do :; done; (( 1 << 2 )); X=$((1 << 2)); JOIN é a#b "it's" '"'
----
exec > >(cat > /dev/null) 2>&1; X=$(cat <<EOF
it's )
EOF
); while false; do JOIN no; done; until JOIN a; do :; done
""".replace("<tab>", "\t").split("\n----\n")


def read(text):
    return Boot(read_user_data(script(text).encode(), "input"))


def bash_calls(text, folder):
    (folder / "join").write_text(
        f"#!/bin/bash\nprintf '%s\\0' \"$@\" >> {folder}/calls\nprintf '\\1' >> {folder}/calls\n"
    )
    (folder / "join").chmod(0o755)
    (folder / "calls").write_text("")
    text = re.sub("JOIN|DIR", lambda m: str(folder / "join" if m[0] == "JOIN" else folder), text)
    environment = {"PATH": "/usr/bin:/bin"}
    subprocess.run(["bash", "-c", text], cwd=folder, env=environment, capture_output=True)
    calls = (folder / "calls").read_bytes().decode().split("\1")[:-1]
    return [call.split("\0")[:-1] for call in calls]


def read_calls(text):
    boot = read(text.replace("JOIN", BOOTSTRAP).replace("DIR", "/opt/x"))
    assert list(boot.syntax_faults()) == []
    return [call.call for call in boot.calls]


@pytest.mark.parametrize("number", range(len(SCRIPTS)))
def test_agrees_with_bash(number, tmp_path):
    expected = bash_calls(SCRIPTS[number], tmp_path)
    assert expected
    assert read_calls(SCRIPTS[number]) == expected


PIECES = [".", "=", ",", " ", "$A", "${B}", "${E}", '"$A"', "'$A '", '""', "\\ .", "\\\n", '"x $B"']
PIECES += ['"${L[@]}"', "${L[@]}", "${E:-$A}", '"${A:+$B}"', "\\'", '"\\""', "${A#p}", "-", "/"]


@given(st.lists(st.sampled_from(PIECES), max_size=8))
def test_any_word_agrees_with_bash(tmp_path_factory, pieces):
    text = "A='p q'; B=' r '; E=; L=(s 't u')\nJOIN first " + "".join(pieces) + " last"
    assert read_calls(text) == bash_calls(text, tmp_path_factory.mktemp("bash"))


def test_commands_know_their_lines():
    boot = read(f"cat > /opt/s <<'EOF'\n# a script\n\n{BOOTSTRAP} demo\nEOF\n\nbash /opt/s")
    places = [(command.name, command.where.line) for command in boot.trace.commands]
    assert places == [("cat", 2), ("bash", 8), ("bootstrap.sh", 5)]


@pytest.mark.parametrize(
    "text",
    ["f() { f; }; f", "echo '. /s' > /s; . /s", "echo 'sh /s' > /s; sh /s", "while :; do :; done"],
)
def test_endless_scripts_end(text):
    assert read_calls(f"{text}\nJOIN demo") == [["demo"]]


def test_without_the_parser_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(syntax, "_parsers", [])
    monkeypatch.setitem(sys.modules, "tree_sitter_bash", None)
    for command in ("inspect", "lint"):
        outcome = run(tmp_path, command, script("true"))
        assert outcome.status == 2
        assert "pip install tree-sitter tree-sitter-bash" in outcome.stderr
