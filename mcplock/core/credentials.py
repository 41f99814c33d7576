"""The well-known places of credentials. `observe` points them out, and the sandbox keeps them out of reach."""

import re

_FOLDERS = (
    r"\.ssh|\.aws|\.azure|\.gnupg|\.kube|\.password-store|\.config/(gcloud|gh|op)|Library/Keychains"
    r"|\.local/share/keyrings|run/secrets|mcplock(/state)?/logins"
)
_FILES = (
    r"\.netrc|\.npmrc|\.pypirc|\.pgpass|\.my\.cnf|\.git-credentials|\.config/git/credentials|\.vault-token"
    r"|\.docker/config\.json|\.cargo/credentials(\.toml)?|\.terraform\.d/credentials\.tfrc\.json"
    r"|\.claude/\.credentials\.json|\.codex/auth\.json|\.gemini/oauth_creds\.json|Login Data|logins\.json"
    r"|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|\.env(\.[^/]+)?|\.envrc|\.dev\.vars|etc/(shadow|npmrc|pip\.conf|uv/uv\.toml)"
)
# In the syntax that Python and macOS's profiles share.
CREDENTIAL = f"/({_FOLDERS})(/|$)|/({_FILES})$"
NO_CREDENTIAL = r"/\.env\.(example|sample|template)$|/(node_modules|site-packages)/"


def is_credential(path: str) -> bool:
    return re.search(CREDENTIAL, path, re.I) is not None and re.search(NO_CREDENTIAL, path) is None
