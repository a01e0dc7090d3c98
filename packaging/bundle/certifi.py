"""Takes certifi's place in a bundle, so that requests trusts exactly what the node trusts."""

import os

_SYSTEM_BUNDLES = (
    "/etc/pki/tls/certs/ca-bundle.crt",  # Amazon Linux
    "/etc/ssl/certs/ca-certificates.crt",  # Ubuntu
    "/etc/ssl/cert.pem",
)


def where():
    return next(filter(os.path.exists, _SYSTEM_BUNDLES), _SYSTEM_BUNDLES[0])
