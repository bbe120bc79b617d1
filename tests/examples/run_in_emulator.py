"""Runs a Cloud Workflows definition against a sandbox, in the emulator's own environment.

Usage: run_in_emulator.py DEFINITION SANDBOX_URL ARGUMENTS_AS_JSON
"""

import json
import sys

import requests
from workflows_emulator import main
from workflows_emulator.lib import http_utils
from workflows_emulator.utils import WorkflowError

SERVICES = ("https://bigquerydatatransfer.googleapis.com/", "https://dataform.googleapis.com/")
FAKE_CREDENTIALS = object()

definition, sandbox_url, arguments = sys.argv[1:]


class SandboxSession:
    def __init__(self, credentials):
        assert credentials is FAKE_CREDENTIALS, "a call lacks OAuth2"

    def request(self, method, url, **options):
        [path] = [url.removeprefix(service) for service in SERVICES if url.startswith(service)]
        assert ("transferConfigs" in path) == url.startswith(SERVICES[0]), "the wrong service"
        return requests.request(method, f"{sandbox_url}/{path}", **options)


http_utils.default = lambda scopes: (FAKE_CREDENTIALS, None)
http_utils.AuthorizedSession = SandboxSession
main.sleep = lambda seconds: None  # between retries

try:
    result = main.execute_workflow(main.load_workflow(definition), {"args": json.loads(arguments)})
    print(json.dumps({"returned": result}))
except WorkflowError as error:
    print(json.dumps({"raised": error.payload}))
