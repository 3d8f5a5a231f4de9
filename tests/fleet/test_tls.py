"""A tls:// URL means an encrypted connection to a verified server, or none."""

import asyncio
import subprocess

import pytest

from lowerdeck.fleet import broker
from lowerdeck.settings import Settings
from lowerdeck.workers.worker import StartError
from server.harness import NATS_PASSWORD, Deployment
from support import needs


async def connect(url):
    async with broker.Broker(Settings(nats_url=url)):
        pass


@needs("openssl")
def test_a_fleet_works_over_tls_and_verifies_the_certificate(tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    options = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", "req", "-x509", *options.split(), "-keyout", key, "-out", certificate], check=True)
    with Deployment("nats", nats_url="") as deployment:
        deployment.start_nats("--tls", "--tlscert", certificate, "--tlskey", key)
        url = deployment.settings["nats_url"] = deployment.settings["nats_url"].replace("nats://", "tls://")
        monkeypatch.setattr(broker, "CONNECT_TIMEOUT_S", 2)
        with pytest.raises(StartError, match="certificate verify failed"):
            asyncio.run(connect(url))

        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        server = deployment.start()
        assert server.job(server.submit("echo private"), wait=30)["response"]["mlir"] == "private"


def test_the_password_is_not_sent_to_a_server_without_tls(monkeypatch):
    async def received():
        heard = asyncio.Queue()

        async def greet(reader, writer):
            writer.write(b'INFO {"server_id":"plain","max_payload":1048576,"auth_required":true}\r\n')
            heard.put_nowait(await reader.read(4096))
            writer.close()

        async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
            with pytest.raises(StartError, match="secure connection"):
                await connect(f"tls://deck:{NATS_PASSWORD}@127.0.0.1:{server.sockets[0].getsockname()[1]}")
            return await asyncio.wait_for(heard.get(), 30)

    monkeypatch.setattr(broker, "CONNECT_TIMEOUT_S", 2)
    assert asyncio.run(received()) == b""
