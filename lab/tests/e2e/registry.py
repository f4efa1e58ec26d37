"""A real OCI registry, with TLS, and what `oras push` does to it."""

import hashlib
import json
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import requests

from lostwax_lab import host, network, wait

PROGRAM = "docker-registry"
_ADDRESS = f"{network.LOOPBACK}:5000"
_MANIFEST = "application/vnd.oci.image.manifest.v1+json"


@dataclass
class Registry:
    certificate: Path

    def call(self, method, url, **options):
        with requests.Session() as session:
            session.trust_env = False
            answer = session.request(method, url, verify=self.certificate, timeout=60, **options)
        answer.raise_for_status()
        return answer

    def push(self, repository, tag, file):
        """Returns the image's reference."""
        base = f"https://{_ADDRESS}/v2/{repository}"

        def blob(data, kind):
            digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
            place = self.call("POST", f"{base}/blobs/uploads/").headers["Location"]
            self.call("PUT", place, params={"digest": digest}, data=data)
            return {"mediaType": f"application/vnd.oci.{kind}", "digest": digest, "size": len(data)}

        layer = blob(file.read_bytes(), "image.layer.v1.tar")
        manifest = {
            "schemaVersion": 2,
            "mediaType": _MANIFEST,
            "artifactType": "application/vnd.unknown.artifact.v1",
            "config": blob(b"{}", "empty.v1+json"),
            "layers": [layer | {"annotations": {"org.opencontainers.image.title": file.name}}],
        }
        headers = {"Content-Type": _MANIFEST}
        self.call("PUT", f"{base}/manifests/{tag}", json=manifest, headers=headers)
        return f"oci://{_ADDRESS}/{repository}:{tag}"


@contextmanager
def serving(lab, program, folder):
    key, certificate, config = (folder / name for name in ("key", "certificate", "config.yml"))
    host.run(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=registry"),
        *("-addext", f"subjectAltName=IP:{network.LOOPBACK}"),
        *("-addext", "basicConstraints=critical,CA:FALSE", "-keyout", key, "-out", certificate),
    )
    settings = {
        "version": 0.1,
        "storage": {"inmemory": {}},
        "http": {"addr": _ADDRESS, "tls": {"certificate": certificate, "key": key}},
    }
    config.write_text(json.dumps(settings, default=str))
    registry = Registry(certificate)

    def answering():
        lab.check_services()
        with suppress(requests.ConnectionError):
            return registry.call("GET", f"https://{_ADDRESS}/v2/").ok
        return False

    lab.add_service(PROGRAM, [program, "serve", config])
    try:
        wait.until(answering, "the registry to answer", 60)
        yield registry
    finally:
        lab.remove_service(PROGRAM)
