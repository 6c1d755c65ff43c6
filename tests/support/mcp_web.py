"""`mcp_plain` over streamable HTTP on loopback, with sessions, and if asked with OAuth.

Like a strict service it checks PKCE, and ends a sign-in whose refresh token is used twice.
"""

import base64
import hashlib
import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from support import mcp_plain


class WebServer(ThreadingHTTPServer):
    def __init__(self, *, oauth=False, registers=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/mcp"
        self.oauth, self.registers = oauth, registers
        self.sessions, self.no_session = set(), (404, "Session not found")
        self.calls = []  # the arguments of each call that ran
        self.clients = {}  # by id: the redirect URI and the secret
        self.codes, self.access, self.refresh = {}, {}, {}  # the last two give a token's scope
        self.issued, self.refreshes, self.revoked = [], 0, []
        self.declines = False
        self.rejections = None  # a barrier, at which requests with a bad token meet

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"content_type": "application/json"} | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def do_GET(self):
        web, address = self.server, urlsplit(self.path)
        if web.oauth and address.path == "/.well-known/oauth-protected-resource/mcp":
            found = {"resource": web.url, "authorization_servers": [web.origin]}
            return self.reply(200, found | {"scopes_supported": ["read"]})
        if web.oauth and address.path == "/.well-known/oauth-authorization-server":
            names = ["authorization", "token", "revocation", *["registration"] * web.registers]
            found = {f"{name}_endpoint": f"{web.origin}/{name}" for name in names}
            found["token_endpoint_auth_methods_supported"] = ["none", "client_secret_post"]
            found["code_challenge_methods_supported"] = ["S256"]
            return self.reply(200, found | {"issuer": web.origin})
        if address.path != "/authorization":
            return self.reply(405 if address.path == "/mcp" else 404)
        asked = dict(parse_qsl(address.query))
        assert asked["redirect_uri"] == web.clients[asked["client_id"]][0]
        web.codes[code := secrets.token_hex(12)] = asked
        outcome = {"error": "access_denied"} if web.declines else {"code": code}
        query = urlencode(outcome | {"state": asked["state"]})
        return self.reply(302, location=f"{asked['redirect_uri']}?{query}")

    def do_POST(self):
        web, body = self.server, self.rfile.read(int(self.headers["content-length"])).decode()
        if self.path == "/mcp":
            self.serve_mcp(json.loads(body))
        elif self.path == "/registration":
            web.clients[id := secrets.token_hex(4)] = json.loads(body)["redirect_uris"][0], None
            self.reply(201, json.loads(body) | {"client_id": id})
        elif self.path == "/revocation":
            web.revoked.append(dict(parse_qsl(body))["token"])
            self.reply(200)
        else:
            self.issue_tokens(dict(parse_qsl(body)))

    def issue_tokens(self, form):
        web = self.server
        if form.get("client_secret") != web.clients[form["client_id"]][1]:
            return self.reply(401, {"error": "invalid_client"})
        assert form["resource"] == web.url
        if form["grant_type"] == "authorization_code":
            asked = web.codes.pop(form["code"])
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            assert base64.urlsafe_b64encode(digest).decode().rstrip("=") == asked["code_challenge"]
            scope = asked["scope"]
        else:
            web.refreshes += 1
            if not (scope := web.refresh.pop(form["refresh_token"], None)):
                web.access.clear()
                web.refresh.clear()
                return self.reply(400, {"error": "invalid_grant"})
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        web.access[access] = web.refresh[refresh] = scope
        web.issued += [access, refresh]
        tokens = {"access_token": access, "refresh_token": refresh, "scope": scope}
        return self.reply(200, tokens | {"token_type": "Bearer", "expires_in": 3600})

    def serve_mcp(self, asked):
        web, session = self.server, self.headers["mcp-session-id"]
        arguments = asked.get("params", {}).get("arguments", {})
        token = self.headers.get("authorization", "").removeprefix("Bearer ")
        if web.oauth and token not in web.access:
            if web.rejections:
                web.rejections.wait(80)
            return self.reply(401, www_authenticate="Bearer")
        if (needed := arguments.get("scope")) and needed not in web.access[token].split():
            challenge = f'Bearer error="insufficient_scope", scope="{needed}"'
            return self.reply(403, www_authenticate=challenge)
        if asked["method"] == "initialize":
            web.sessions.add(session := secrets.token_hex(4))
        if session not in web.sessions:
            status, text = web.no_session if session else (400, "Missing session ID")
            return self.reply(status, mcp_plain.encode(error={"code": -32000, "message": text}))
        if "id" not in asked:
            return self.reply(202)
        if asked["method"] == "tools/call":
            web.calls.append(arguments)
        if arguments.get("restart"):
            web.sessions.clear()
        if arguments.get("hang_up"):
            return None
        if "status" in arguments:
            return self.reply(arguments["status"], b"upstream fell over", content_type="text/plain")
        if arguments.get("whoami"):
            arguments["result"] = mcp_plain.says(f"You are {token}.")
        event = b"event: message\ndata: " + mcp_plain.answer(asked) + b"\n\n"
        return self.reply(200, event, content_type="text/event-stream", mcp_session_id=session)

    def do_DELETE(self):
        self.reply(200)
