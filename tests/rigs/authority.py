"""Private certificate authorities, and a server certificate that the first of them signed."""

import functools
import subprocess

from rigs import cache

SCRIPT = """
key="-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 7300"
for name in {names}; do
  openssl req -x509 $key -subj /CN=$name -addext keyUsage=critical,keyCertSign \
    -keyout $name.key -out $name.crt
done
openssl req -x509 $key -subj /CN=server -CA {signer}.crt -CAkey {signer}.key \
  -addext basicConstraints=CA:FALSE -addext 'subjectAltName=DNS:*.{signer}.test,IP:127.0.0.1' \
  -keyout server.key -out server.crt
"""


@functools.lru_cache(maxsize=None)
def issue(signer, *others):
    """A folder with NAME.crt and NAME.key of each, and of `server`, for *.SIGNER.test."""
    script = SCRIPT.format(signer=signer, names=" ".join([signer, *others]))

    def build(target):
        subprocess.run(["sh", "-ec", script], cwd=target, check=True, capture_output=True)

    return cache.cached("private-authority", script, build)


def folder():
    return issue("corp", "partner", "retired")


def pem(name="corp"):
    """corp, partner, retired or server. Only corp has signed anything."""
    return (folder() / f"{name}.crt").read_text()


def server_key():
    return (folder() / "server.key").read_text()
