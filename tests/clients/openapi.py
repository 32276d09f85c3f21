"""Holds exchanges.json against openapi.yaml. A field that the document leaves out is a fault too."""

import json
import re
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import jsonschema
import openapi_spec_validator
import yaml

document = json.loads(json.dumps(yaml.safe_load(Path("openapi.yaml").read_text())))
openapi_spec_validator.validate(document)


def close(node):
    if isinstance(node, dict):
        if "properties" in node:
            node.setdefault("additionalProperties", False)
        node = list(node.values())
    if isinstance(node, list):
        for part in node:
            close(part)


def check(value, content, media):
    schema = {**content[media]["schema"], "components": document["components"]}
    jsonschema.validate(value, schema)


close(document)
paths = document["paths"]
untried = {(method, path) for path in paths for method in paths[path]}
for exchange in json.loads(Path("exchanges.json").read_text()):
    method, target = exchange["call"].split(" ")
    method, url = method.lower(), urlsplit(target)
    fitting = [p for p in paths if re.fullmatch(re.sub("{.*?}", "[^/]+", p), url.path)]
    path = min(fitting, key=lambda path: path.count("{"))
    operation = paths[path][method]
    known = {parameter["name"] for parameter in operation.get("parameters", [])}
    assert set(parse_qs(url.query)) <= known, exchange["call"]
    if method == "post":
        check(exchange["body"], operation["requestBody"]["content"], "application/json")

    if exchange["status"] < 300:
        untried.discard((method, path))
        response = operation["responses"][str(exchange["status"])]
    else:
        response = document["components"]["responses"]["Refused"]
    media, answer = exchange["media"].split(";")[0], exchange["answer"]
    check(json.loads(answer) if "json" in media else answer, response["content"], media)

assert not untried, f"no request has succeeded for {untried}"
