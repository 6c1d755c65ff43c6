"""Certificates as companies make them: without the extensions that Python 3.13 wants by default."""

import datetime
import ipaddress
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def loose_chain(folder, trusted="root", host="127.0.0.1"):
    """A server's TLS context, and variables that trust its "root" or "middle", or a "stranger"."""
    made = {"root": _certificate("root"), "stranger": _certificate("stranger")}
    made["middle"] = _certificate("middle", made["root"])
    own, key = _certificate(host, made["middle"])
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    chain = own.public_bytes(pem) + made["middle"][0].public_bytes(pem)
    (folder / "server").write_bytes(private + chain)
    (folder / "trusted").write_bytes(made[trusted][0].public_bytes(pem))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server")
    return context, {"SSL_CERT_FILE": str(folder / "trusted")}


def _certificate(name, issuer=None):
    """A certificate and its key."""
    key, subject = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string(f"CN={name}"),
    )
    signer, by = (issuer[1], issuer[0].subject) if issuer else (key, subject)
    dates = datetime.datetime(2020, 1, 1), datetime.datetime(2100, 1, 1)
    made = x509.CertificateBuilder(by, subject, key.public_key(), 1, *dates)
    if name[0].isdigit():
        extension = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(name))])
    else:
        extension = x509.BasicConstraints(ca=True, path_length=None)
    return made.add_extension(extension, critical=False).sign(signer, hashes.SHA256()), key
