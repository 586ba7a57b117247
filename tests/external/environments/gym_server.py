"""Serves one of NeMo Gym's own resources servers on loopback, without Ray. Takes a module, a class and a port."""

import sys
from importlib import import_module
from unittest.mock import MagicMock

import uvicorn
from nemo_gym.server_utils import ServerClient

module, name, port = import_module(f"resources_servers.{sys.argv[1]}.app"), sys.argv[2], int(sys.argv[3])
server_class = getattr(module, name)
config = server_class.model_fields["config"].annotation(host="127.0.0.1", port=port, entrypoint="app.py", name="test")
server = server_class(config=config, server_client=MagicMock(spec=ServerClient))
app = server.setup_webserver()
server.setup_liveness(app)
server.setup_exception_middleware(app)
uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning")
