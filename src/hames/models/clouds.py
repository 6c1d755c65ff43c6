"""Making pydantic-ai's model for an endpoint, from credentials that the user gave.

Left alone, the AWS and Google SDKs ask a metadata address when they find no credentials. Here they
do so only if a variable says that they may. Everything in this file blocks.
"""

import inspect
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hames.models.endpoint import Endpoint
from hames.models.types import ModelError
from hames.wire.text import one_line

if TYPE_CHECKING:
    from pydantic_ai.models import Model

Env = Mapping[str, str]

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


def connect(endpoint: Endpoint, env: Env) -> "Model":
    makers = {"google": _google, "vertex": _vertex, "bedrock": _bedrock, "azure": _azure}
    try:
        return makers.get(endpoint.provider, _other)(endpoint, env)
    except ModelError:
        raise
    except Exception as error:  # each SDK has its own errors, and a missing one is an ImportError
        cause = one_line(str(error), 500).rstrip(".")
        raise ModelError("auth", f"Cannot set up {endpoint.name}: {cause}.") from None


def _missing(endpoint: Endpoint, what: str) -> ModelError:
    return ModelError("auth", f"{endpoint.name} needs {what}.")


def _google(endpoint: Endpoint, env: Env) -> "Model":
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    provider = GoogleProvider(api_key=endpoint.key or "none", base_url=endpoint.base_url or None)
    return GoogleModel(endpoint.model, provider=provider)


def _vertex(endpoint: Endpoint, env: Env) -> "Model":
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google_cloud import GoogleCloudProvider

    url = endpoint.base_url or None
    claude = endpoint.model.startswith("claude")
    if endpoint.key and not claude:
        keyed = GoogleCloudProvider(api_key=endpoint.key, base_url=url)
        return GoogleModel(endpoint.model, provider=keyed)
    credentials, project = _google_credentials(endpoint, env)
    location = env.get("GOOGLE_CLOUD_LOCATION") or "global"
    if not (project := env.get("GOOGLE_CLOUD_PROJECT") or project):
        raise _missing(endpoint, "a project. Set GOOGLE_CLOUD_PROJECT")
    if claude:
        from anthropic import AsyncAnthropicVertex
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        client = AsyncAnthropicVertex(
            region=location, project_id=project, credentials=credentials, base_url=url
        )
        return AnthropicModel(endpoint.model, provider=AnthropicProvider(anthropic_client=client))
    provider = GoogleCloudProvider(
        credentials=credentials, project=project, location=location, base_url=url
    )
    return GoogleModel(endpoint.model, provider=provider)


def _google_credentials(endpoint: Endpoint, env: Env) -> tuple[Any, str | None]:
    import google.auth.compute_engine

    auth: Any = google.auth  # its functions have no types
    gcloud = env.get("CLOUDSDK_CONFIG") or f"{env.get('HOME', '')}/.config/gcloud"
    named = env.get("GOOGLE_APPLICATION_CREDENTIALS")
    if named or os.path.isfile(path := f"{gcloud}/application_default_credentials.json"):
        credentials, project = auth.load_credentials_from_file(named or path, scopes=_SCOPES)
        return credentials, project or credentials.quota_project_id
    if env.get("GCE_METADATA_HOST"):
        return auth.compute_engine.Credentials(scopes=_SCOPES), None
    raise _missing(
        endpoint,
        "credentials. Run `gcloud auth application-default login`, or set "
        "GOOGLE_APPLICATION_CREDENTIALS (or, for Gemini, GOOGLE_CLOUD_API_KEY). For this "
        "machine's own service account, set GCE_METADATA_HOST=metadata.google.internal",
    )


def _bedrock(endpoint: Endpoint, env: Env) -> "Model":
    from botocore.config import Config
    from botocore.session import Session
    from pydantic_ai.models.bedrock import BedrockConverseModel
    from pydantic_ai.providers.bedrock import BedrockProvider

    session = Session(profile=env.get("AWS_PROFILE") or None)
    region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION")
    if not (region := region or session.get_config_variable("region")):
        raise _missing(endpoint, "a region. Set AWS_REGION")
    if env.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
        session.get_component("credential_provider").remove("iam-role")
    if (id := env.get("AWS_ACCESS_KEY_ID")) and (secret := env.get("AWS_SECRET_ACCESS_KEY")):
        session.set_credentials(id, secret, env.get("AWS_SESSION_TOKEN") or None)
    options: dict[str, Any] = {"retries": {"total_max_attempts": 1}, "read_timeout": 3600}
    if endpoint.key:
        from botocore import UNSIGNED

        def authorize(request: Any, **_: Any) -> None:
            request.headers["Authorization"] = f"Bearer {endpoint.key}"

        session.register("before-send.bedrock-runtime", authorize)
        options["signature_version"] = UNSIGNED
    elif session.get_credentials() is None:
        raise _missing(
            endpoint,
            "credentials. Set AWS_BEARER_TOKEN_BEDROCK, AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY. For this machine's role, set AWS_EC2_METADATA_DISABLED=false",
        )
    config = Config(max_pool_connections=64, **options)
    client = session.create_client(
        "bedrock-runtime", region, endpoint_url=endpoint.base_url or None, config=config
    )
    return BedrockConverseModel(endpoint.model, provider=BedrockProvider(bedrock_client=client))


def _azure(endpoint: Endpoint, env: Env) -> "Model":
    from pydantic_ai.models import openai
    from pydantic_ai.providers.azure import AzureProvider

    if not (url := endpoint.base_url or env.get("AZURE_OPENAI_ENDPOINT")):
        raise _missing(endpoint, "its resource's address. Set AZURE_OPENAI_ENDPOINT or --base-url")
    resource = url.rstrip("/").partition("/openai")[0]
    version = env.get("OPENAI_API_VERSION")
    key = endpoint.key or "none"
    if version:  # the dated API, which older resources and other makers' models need
        dated = AzureProvider(azure_endpoint=resource, api_key=key, api_version=version)
        return openai.OpenAIChatModel(endpoint.model, provider=dated)
    provider = AzureProvider(azure_endpoint=f"{resource}/openai/v1", api_key=key)
    settings = openai.OpenAIResponsesModelSettings(openai_store=False)
    return openai.OpenAIResponsesModel(endpoint.model, provider=provider, settings=settings)


def _other(endpoint: Endpoint, env: Env) -> "Model":
    from pydantic_ai.models import infer_model
    from pydantic_ai.providers import infer_provider, infer_provider_class

    def provider(name: str) -> Any:
        kind: Any = infer_provider_class(name)
        key = endpoint.key or next(filter(None, map(env.get, kind.credential_env_vars)), "")
        given = {"api_key": key, "base_url": endpoint.base_url}
        given = {argument: value for argument, value in given.items() if value}
        if refused := given.keys() - inspect.signature(kind).parameters.keys():
            raise ValueError(f"pydantic-ai's provider {name} takes no {refused.pop()}")
        return infer_provider(name) if name.startswith("gateway/") else kind(**given)

    return infer_model(endpoint.model, provider)
