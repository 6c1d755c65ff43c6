"""A stand-in for the user's proxy, on loopback. It answers for every host itself."""

import contextlib
import datetime
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

LOGIN = "Basic bWU6dXBzdHJlYW0tOWY4ZTdkNmM="  # me:upstream-9f8e7d6c
_TRUSTING = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


def _certificate(path, names):
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    made = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    made = made.add_extension(x509.SubjectAlternativeName([*map(x509.DNSName, names)]), False)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(made.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    return path


@contextlib.contextmanager
def internet(world):
    """Yields `requests` and `port`. A page says where it is, and the body that it was sent."""
    requests = []
    certificate = _certificate(world.user / "test.pem", ["docs.test", "new.test", "a.wild.test"])
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        origin = ""  # in a tunnel

        def do_CONNECT(self):
            if self.headers["proxy-authorization"] != LOGIN:
                return self.send_error(407)
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            host, _, port = self.path.partition(":")
            self.origin, self.close_connection = f"http{'s' * (port == '443')}://{host}", False
            if port == "443":
                self.request = tls.wrap_socket(self.request, server_side=True)
                self.setup()
            return None

        def do_GET(self):
            if not self.origin and self.headers["proxy-authorization"] != LOGIN:
                return self.send_error(407)
            url = self.origin + self.path
            requests.append(SimpleNamespace(url=url, headers=self.headers))
            data = f"at {url} ".encode() + self.body()
            self.send_response(404 if "/missing" in url else 200)
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            return self.wfile.write(data)

        do_POST = do_GET

        def body(self):
            if not self.headers["transfer-encoding"]:
                return self.rfile.read(int(self.headers.get("content-length", 0)))
            data = b""
            while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
                data += chunk
            return data

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://me:upstream-9f8e7d6c@127.0.0.1:{server.server_port}"
        world.env = {k: v for k, v in world.env.items() if not k.startswith(("PIP_", "UV_"))}
        world.env |= {"HTTP_PROXY": url, "HTTPS_PROXY": url}
        world.env |= dict.fromkeys(_TRUSTING, str(certificate))
        try:
            yield SimpleNamespace(requests=requests, port=server.server_port)
        finally:
            server.shutdown()
