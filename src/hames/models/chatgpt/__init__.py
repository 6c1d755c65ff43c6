"""Use a ChatGPT plan, through OpenAI's "Sign in with ChatGPT" for open-source apps.

`oauth` talks to OpenAI's sign-in service, and is imported only to sign in, refresh or sign out.
`tokens` keeps a host's access token fresh. `model` makes calls within the preview's limitations.
The rules are at developers.openai.com/siwc/token-sharing-open-source.
"""

ISSUER = "https://auth.openai.com"
USAGE_PAGE = "https://chatgpt.com/settings/usage"
