"""A value with a certificate's outline, for tests of pure code that have no need of openssl."""

import base64


def outline_ca(filler=b"a"):
    """Base64 of PEM. Each filler gives another value."""
    parts = b"\x30\x81\x80" + filler * 128 + b"\x30\x01\x00" + b"\x03\x02\x00\x00"
    der = b"\x30\x81" + bytes([len(parts)]) + parts
    pem = b"-----BEGIN CERTIFICATE-----\n%s-----END CERTIFICATE-----\n" % base64.encodebytes(der)
    return base64.b64encode(pem).decode()
