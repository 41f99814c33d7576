"""An OAuth authorization server in front of the scripted one. It checks PKCE, and consents to everything."""

import base64
import hashlib
import json
import secrets
from urllib.parse import parse_qsl, urlencode

MACHINE = {"client_id": "ci", "client_secret": "ci-secret-0123456789"}


class AuthorizationServer:
    def __init__(self, origin, log):
        self.origin = origin
        self.log = log
        self.scopes = []
        self.challenges, self.access, self.refresh = {}, {}, set()

    def handles(self, http, options):
        """`options`: issuer, to name another; generation, to reject every earlier access token; scope, to need one;
        revocation, "absent" or the status to answer with; refuses, the kind of token that it will not revoke.
        """
        path, _, query = http.path.partition("?")
        if path.startswith("/.well-known/oauth-protected-resource"):
            http.answer(
                200, {"resource": f"{self.origin}/mcp", "authorization_servers": [options.get("issuer", self.origin)]}
            )
        elif path == "/.well-known/oauth-authorization-server":
            http.answer(200, self.metadata(options))
        elif path == "/register":
            http.answer(201, {**json.loads(http.body), "client_id": "registered"})
        elif path == "/authorize":
            asked, code = dict(parse_qsl(query)), secrets.token_hex(8)
            self.log({"authorized": asked["client_id"]})
            self.scopes = asked.get("scope", "").split()
            self.challenges[code] = asked["code_challenge"]
            answer = {"code": code, "state": asked["state"], "iss": self.origin}
            http.answer(302, location=f"{asked['redirect_uri']}?{urlencode(answer)}")
        elif path == "/token":
            self.token(http, dict(parse_qsl(http.body.decode())), options.get("generation", 0))
        elif path == "/revoke":
            self.revoke(http, dict(parse_qsl(http.body.decode())), options)
        elif self.access.get(http.headers.get("authorization", "").removeprefix("Bearer ")) != options.get(
            "generation", 0
        ):
            http.answer(
                401,
                www_authenticate=f'Bearer resource_metadata="{self.origin}/.well-known/oauth-protected-resource/mcp"',
            )
        elif "scope" in options and options["scope"] not in self.scopes:
            http.answer(403, www_authenticate=f'Bearer error="insufficient_scope", scope="{options["scope"]}"')
        else:
            return False
        return True

    def revoke(self, http, form, options):
        """Only the token that is named, which is all that RFC 7009 demands."""
        if options.get("revocation", 200) != 200:
            http.answer(options["revocation"])
        elif options.get("refuses") == form["token_type_hint"]:
            http.answer(400, {"error": "unsupported_token_type"})
        else:
            self.log({"revoked": form["token"]})
            self.refresh.discard(form["token"])
            self.access.pop(form["token"], None)
            http.answer(200)

    def metadata(self, options):
        endpoints = {"authorization": "authorize", "token": "token", "registration": "register", "revocation": "revoke"}
        if options.get("revocation") == "absent":
            del endpoints["revocation"]
        return {
            "issuer": self.origin,
            **{f"{name}_endpoint": f"{self.origin}/{path}" for name, path in endpoints.items()},
            "response_types_supported": ["code"],
            "grant_types_supported": ["authorization_code", "refresh_token", "client_credentials"],
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": ["none", "client_secret_post", "private_key_jwt"],
            "client_id_metadata_document_supported": True,
            "authorization_response_iss_parameter_supported": True,
        }

    def token(self, http, form, generation):
        proof = (
            base64.urlsafe_b64encode(hashlib.sha256(form.get("code_verifier", "").encode()).digest())
            .decode()
            .rstrip("=")
        )
        granted = {
            "authorization_code": self.challenges.pop(form.get("code"), None) == proof,
            "refresh_token": form.get("refresh_token") in self.refresh,
            "client_credentials": MACHINE.items() <= form.items() or "client_assertion" in form,
        }[form["grant_type"]]
        if not granted:
            http.answer(400, {"error": "invalid_grant"})
            return
        self.log({"granted": form["grant_type"], "form": form})  # The test checks an assertion's signature.
        access, refresh = f"access-{secrets.token_hex(12)}", f"refresh-{secrets.token_hex(12)}"
        self.log({"issued": [access, refresh]})
        self.access[access] = generation
        self.refresh = self.refresh - {form.get("refresh_token")} | {refresh}
        http.answer(200, {"access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": 3600})
