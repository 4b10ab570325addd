"""Judges callspec's requests by the makers' own SDKs.

Usage: sdk_check.py SAMPLES_FILE

Each request must fit the SDK's request type, with no field that the type lacks. For the clouds, the SDKs
send to a loopback server with made-up credentials, and callspec's path and headers must be theirs.
"""

import collections.abc
import contextlib
import functools
import json
import sys
import threading
import types
import typing
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import anthropic
import openai
import pydantic
import typing_extensions
from anthropic.types.beta import message_create_params
from google import genai
from google.genai import types as gemini
from google.oauth2.credentials import Credentials
from openai.types.chat import completion_create_params
from openai.types.responses import response_create_params

SECRET = "made-up-secret"
CREDENTIAL_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")
REQUEST_TYPES: dict[str, Any] = {
    "anthropic": message_create_params.MessageCreateParams,
    "openai": response_create_params.ResponseCreateParams,
    "openai-chat": completion_create_params.CompletionCreateParams,
}


class Misfit(Exception):
    """A value that does not fit its type."""

    def __init__(self, path: str, why: str) -> None:
        super().__init__(f"{path}: {why}")
        self.path = path


@functools.cache
def fields_of(typed_dict: Any) -> dict[str, Any]:
    return typing_extensions.get_type_hints(typed_dict, include_extras=True)


def check_fields(value: dict[str, Any], typed_dict: Any, path: str) -> None:
    fields = fields_of(typed_dict)
    for name, kind in fields.items():
        if name not in value and typing.get_origin(kind) is typing.Required:
            raise Misfit(path, f"{typed_dict.__name__} needs {name}")
    for name, inner in value.items():
        if name not in fields:
            raise Misfit(path, f"{typed_dict.__name__} has no field {name}")
        check(inner, fields[name], f"{path}.{name}")


def check_union(value: Any, kinds: tuple[Any, ...], path: str) -> None:
    misfits = []
    for kind in kinds:
        try:
            return check(value, kind, path)
        except Misfit as misfit:
            misfits.append(misfit)
    raise max(misfits, key=lambda misfit: len(misfit.path))


def check(value: Any, kind: Any, path: str) -> None:
    """pydantic would let unknown fields through, and check an Iterable only when it is read."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind in (Any, object):
        return
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        check(value, arguments[0], path)
    elif origin in (typing.Union, types.UnionType):
        check_union(value, arguments, path)
    elif origin in (typing.Literal, typing_extensions.Literal):
        if value not in arguments:
            raise Misfit(path, f"{value!r} is none of {arguments}")
    elif typing_extensions.is_typeddict(kind) and isinstance(value, dict):
        check_fields(value, kind, path)
    elif origin in (dict, collections.abc.Mapping) and isinstance(value, dict):
        for name, inner in value.items():
            check(inner, arguments[1], f"{path}.{name}")
    elif len(arguments) == 1 and isinstance(value, list):
        for index, inner in enumerate(value):
            check(inner, arguments[0], f"{path}[{index}]")
    elif type(value) is not kind and (type(value), kind) != (int, float):
        raise Misfit(path, f"{value!r:.80} is no {kind}")


class GeminiRequest(pydantic.BaseModel, extra="forbid"):
    """The SDK has types for the fields of the body, but none for the whole."""

    contents: list[gemini.Content]
    systemInstruction: gemini.Content | None = None
    generationConfig: gemini.GenerationConfig | None = None
    tools: list[gemini.Tool] = []
    toolConfig: gemini.ToolConfig | None = None


def fault_in(dialect: str, body: dict[str, Any]) -> str | None:
    # Anthropic's SDK has dropped `temperature`, which only its older models still take.
    if body.get("model") == "claude-haiku-4-5":
        body = {name: value for name, value in body.items() if name != "temperature"}
    try:
        if dialect == "gemini":
            GeminiRequest.model_validate_json(json.dumps(body))
        else:
            check(body, REQUEST_TYPES[dialect], "body")
    except (Misfit, pydantic.ValidationError) as fault:
        return f"{dialect}: {fault}"
    return None


def sdk_calls(url: str) -> dict[str, Callable[[], Any]]:
    def respond(client: Any) -> Any:
        return client.responses.create(model="house-1", input="Hi")

    def message(client: Any) -> Any:
        return client.messages.create(model="house-1", max_tokens=9, messages=[{"role": "user", "content": "Hi"}])

    def generate() -> Any:
        options = gemini.HttpOptions(base_url=url, api_version="v1")
        client = genai.Client(
            vertexai=True, project="acme", location="us-east5", credentials=Credentials(SECRET), http_options=options
        )
        return client.models.generate_content(model="house-1", contents="Hi")

    azure = functools.partial(openai.AzureOpenAI, base_url=f"{url}/openai/v1", api_version="preview")
    vertex = anthropic.AnthropicVertex(base_url=f"{url}/v1", project_id="acme", region="us-east5", access_token=SECRET)
    # The prefix of a Bedrock path is part of the SDK's default address.
    mantle = anthropic.AnthropicBedrockMantle(aws_region="us-east-1", api_key=SECRET)
    mantle.base_url = url + mantle.base_url.path
    bedrock = openai.BedrockOpenAI(aws_region="us-east-1", api_key=SECRET)
    bedrock_url = url + bedrock.base_url.path
    return {
        "azure-key": lambda: respond(azure(api_key=SECRET)),
        "azure-token": lambda: respond(azure(azure_ad_token=SECRET)),
        "bedrock-openai": lambda: respond(openai.BedrockOpenAI(base_url=bedrock_url, api_key=SECRET)),
        "bedrock-anthropic": lambda: message(mantle),
        "vertex-anthropic": lambda: message(vertex),
        "vertex-gemini": generate,
    }


def essence(path: str, headers: dict[str, str], body: dict[str, Any]) -> dict[str, Any]:
    # Azure's v1 needs no `api-version`, but its client always adds one.
    return {
        "path": path.removesuffix("?api-version=preview"),
        **{name: headers.get(name) for name in CREDENTIAL_HEADERS},
        "model": body.get("model"),
        # The SDK speaks a later version of the protocol than callspec does.
        "has_version": "anthropic_version" in body,
    }


def cloud_faults(ours: dict[str, Any]) -> list[str]:
    heard = []

    class Recorder(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            heard.append(essence(self.path, {name.lower(): value for name, value in self.headers.items()}, body))
            self.send_error(400)

        def log_message(self, format: str, *arguments: Any) -> None:
            pass

    server = HTTPServer(("127.0.0.1", 0), Recorder)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    faults = []
    for name, call in sdk_calls(f"http://127.0.0.1:{server.server_port}").items():
        with contextlib.suppress(openai.BadRequestError, anthropic.BadRequestError, genai.errors.ClientError):
            call()
        if (theirs := heard.pop()) != (sent := essence(**ours[name])):
            faults.append(f"{name}: callspec sends {sent}, and the SDK {theirs}")
    return faults


def host_faults(hosts: dict[str, dict[str, str]]) -> list[str]:
    clients: dict[str, Callable[[str], Any]] = {
        "bedrock": lambda region: anthropic.AnthropicBedrockMantle(aws_region=region, api_key=SECRET),
        "vertex": lambda region: anthropic.AnthropicVertex(project_id="acme", region=region, access_token=SECRET),
    }
    return [
        f"{cloud} in {region}: callspec has {ours}, and the SDK {theirs}"
        for cloud, client in clients.items()
        for region, ours in hosts[cloud].items()
        if ours != (theirs := client(region).base_url.host)
    ]


def main() -> int:
    samples = json.loads(Path(sys.argv[1]).read_text())
    requests = samples["requests"]
    faults = {fault for request in requests if (fault := fault_in(**request))}
    for dialect, body in {request["dialect"]: request["body"] for request in requests}.items():
        if not fault_in(dialect, {**body, "tools": [{"invented": 1}]}):
            faults.add(f"{dialect}: the check lets an invented tool through")
    faults.update(cloud_faults(samples["clouds"]), host_faults(samples["hosts"]))
    for fault in sorted(faults):
        print("FAILED", fault)
    print(f"{len(requests)} requests and {len(samples['clouds'])} cloud routes checked, {len(faults)} faults")
    return int(bool(faults) or not requests)


if __name__ == "__main__":
    sys.exit(main())
