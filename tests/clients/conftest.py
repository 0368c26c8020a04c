"""One server with all the tiny models, and a client of each package that checks every answer against its types."""

from collections.abc import Iterator

import pytest
from anthropic import Anthropic
from openai import OpenAI
from support import TEMPLATES, Server, checkpoint, serve


@pytest.fixture(scope="session")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    folder, names = tmp_path_factory.mktemp("tiny"), ["llama", *TEMPLATES]
    models = [checkpoint(folder, name) for name in names]
    with serve(folder, *models, "--served-model-name", *names, "--threads", "1", "--kv-cache-tokens", "8192") as server:
        yield server


@pytest.fixture(scope="session")
def client(server: Server) -> OpenAI:
    return server.openai()


@pytest.fixture(scope="session")
def lenient(server: Server) -> OpenAI:
    """As users have it, for the answers that the package's types cannot describe."""
    return server.openai(strict=False)


@pytest.fixture(scope="session")
def claude(server: Server) -> Anthropic:
    return server.anthropic()
