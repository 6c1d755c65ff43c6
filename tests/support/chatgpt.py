"""A sign-in service on loopback, with the rules of OpenAI's pages on "Sign in with ChatGPT".

A broken rule is raised when the `with` block ends.
"""

import base64
import functools
import hashlib
import json
import re
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from support.server import fail

RESOURCE = "https://api.openai.com/v1"  # only ever compared
SCOPES = "openid profile email offline_access resource.invoke chatgpt.tokens.use.direct"
_UNSUPPORTED = re.compile(
    "background|conversation|max_output_tokens|max_tool_calls|metadata|moderation|multi_agent"
    "|prompt|prompt_cache_retention|safety_identifier|temperature|top_logprobs|top_p|truncation"
    "|user|previous_response_id"
)


@functools.cache
def rsa_key(name):
    return rsa.generate_private_key(65537, 2048)


class SignIn:
    def __init__(self):
        self.user, self.scope, self.lifetime = "ann", SCOPES, 3600
        self.claims, self.signer = {}, "published"  # for the ID token
        self.outage = 0  # the status that every POST gets
        self.on_refresh = lambda: None
        self.authorizations, self.issued, self.revoked, self.refreshes = [], [], [], 0
        self.access_tokens, self.refresh_tokens = set(), {}  # the live ones
        self._clients, self._codes, self._errors = set(), {}, []

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.service = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        if self._errors:
            raise self._errors[0]

    def authorize(self, url):
        """Play the user who approves, and return where their browser is sent."""
        assert url.startswith(f"{self.url}/api/accounts/authorize?")
        asked = dict(parse_qsl(url.partition("?")[2]))
        self.authorizations.append(asked)
        assert (asked["response_type"], asked["code_challenge_method"]) == ("code", "S256")
        assert (asked["scope"], asked["resource"]) == (SCOPES, RESOURCE)
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/auth/callback", asked["redirect_uri"])
        assert re.fullmatch(r"urn:uuid:[0-9a-f-]{36}", asked["ext_agent_host_id"])
        answer = {"code": secrets.token_urlsafe(), "state": asked["state"]}
        client = asked["client_id"]
        if client == "dynamic_agent_client":
            assert asked["agent_name_hint"] == "hames"
            self._clients.add(client := f"oaiapp_{secrets.token_hex(8)}")
            answer["client_id"] = client
        else:
            assert client in self._clients and "agent_name_hint" not in asked
        self._codes[answer["code"]] = asked | {"client_id": client}
        return f"{asked['redirect_uri']}?{urlencode(answer)}"

    def admitting(self, *steps):
        """A script for `Server` that holds each request to the preview's limitations."""
        steps = iter(steps)

        def script(seen):
            if seen.headers["authorization"].removeprefix("Bearer ") not in self.access_tokens:
                return fail(401, code="subscription_sharing_invalid_user")
            assert seen.body["store"] is False and seen.body["stream"] is True
            assert not any(map(_UNSUPPORTED.fullmatch, seen.body))
            assert all(item.get("role") != "system" for item in seen.items)
            assert all(tool["type"] == "namespace" and tool["description"] for tool in seen.tools)
            step = next(steps, "done")
            return step(seen) if callable(step) else step

        return script

    def answer(self, method, path, form, headers):
        if method == "POST" and self.outage:
            return self.outage, {"detail": "unavailable"}
        match method, path:
            case "GET", "/.well-known/openid-configuration":
                urls = {"jwks_uri": "/keys", "revocation_endpoint": "/revoke"}
                return 200, {"issuer": self.url} | {k: self.url + v for k, v in urls.items()}
            case "GET", "/keys":
                key = jwt.algorithms.RSAAlgorithm.to_jwk(rsa_key("published").public_key(), True)
                return 200, {"keys": [key | {"kid": "one"}]}
            case "GET", "/v1/models":
                assert headers["authorization"].removeprefix("Bearer ") in self.access_tokens
                models = {"shown": "list", "internal": "hide"}
                return 200, {"models": [{"slug": k, "visibility": v} for k, v in models.items()]}
            case "POST", "/revoke":
                assert form["token_type_hint"] == "refresh_token"
                assert self.refresh_tokens.pop(form["token"]) == form["client_id"]
                self.revoked.append(form["token"])
                return 200, None
            case "POST", "/api/accounts/oauth/token":
                assert form["resource"] == RESOURCE and not {"scope", "client_secret"} & set(form)
                grants = {"authorization_code": self._exchange, "refresh_token": self._refresh}
                return grants[form["grant_type"]](form)
        raise AssertionError(f"{method} {path} is not documented")

    def _exchange(self, form):
        if not (asked := self._codes.pop(form["code"], None)):
            return 400, {"error": "invalid_grant"}
        assert all(form[name] == asked[name] for name in ("client_id", "redirect_uri"))
        digest = hashlib.sha256(form["code_verifier"].encode()).digest()
        assert base64.urlsafe_b64encode(digest).decode().rstrip("=") == asked["code_challenge"]
        now = int(time.time())
        claims = {"iss": self.url, "aud": form["client_id"], "iat": now, "exp": now + 3600}
        claims |= {"sub": self.user, "email": f"{self.user}@example.com", "nonce": asked["nonce"]}
        id_token = jwt.encode(claims | self.claims, rsa_key(self.signer), "RS256", {"kid": "one"})
        return 200, self._issue(form["client_id"]) | {"id_token": id_token}

    def _refresh(self, form):
        self.refreshes += 1
        if self.refresh_tokens.pop(form["refresh_token"], None) != form["client_id"]:
            said = f"{form['refresh_token']} is not valid"
            return 401, {"error": {"code": "refresh_token_reused", "message": said}}
        self.on_refresh()
        return 200, self._issue(form["client_id"])

    def _issue(self, client):
        access, refresh = (f"{kind}_{secrets.token_hex(20)}" for kind in ("at", "rt"))
        self.issued += [access, refresh]
        self.access_tokens.add(access)
        self.refresh_tokens[refresh] = client
        tokens = {"access_token": access, "refresh_token": refresh, "token_type": "Bearer"}
        return tokens | {"expires_in": self.lifetime, "scope": self.scope}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        service = self.server.service
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"] or 0)).decode()))
        try:
            assert not form or self.headers["content-type"] == "application/x-www-form-urlencoded"
            status, answer = service.answer(self.command, self.path, form, self.headers)
        except Exception as error:
            service._errors.append(error)
            status, answer = 400, {"error": "invalid_request"}
        body = json.dumps(answer).encode() if answer else b""
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass
