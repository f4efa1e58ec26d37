"""Where the Debian base boots, and what a rebuild with one more package adds to the store."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from lostwax_lab import paths, pipeline
from lostwax_lab.bench.images.ground import Ground
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import LabError
from lostwax_lab.pipeline import packer
from lostwax_lab.pipeline.publish import ImageService

PACKAGE = "tree"


def _stored_bytes(ground: Ground) -> int:
    return sum(file.stat().st_size for file in ground.store.rglob("*") if file.is_file())


def run(say: Callable[[str], None]) -> Json:
    """The second build shares nothing with the first: it starts from the mirror again."""
    ground = Ground(Path(tempfile.mkdtemp(prefix="bench-", dir=paths.build_dir())), quick=False)
    ground.store.mkdir()
    with ground.serve("--wire=127.0.0.1:0") as server:
        service = ImageService(f"http://{server.addresses['http']}", ground.token)
        plan = pipeline.Plan(
            "first", ground.folder / "first", packer.Build(), destinations=(service,)
        )
        results = pipeline.run(plan, say)
    if not results.passed:
        raise LabError(f"The image failed. It booted on {results.booted}. See {plan.output}.")
    first = _stored_bytes(ground)

    recipe = packer.Build(variables={"packages": packer.list_value((PACKAGE,))})
    ground.images("import", packer.build(recipe, "second", ground.folder, say), "--name", "second")
    added = _stored_bytes(ground) - first
    shutil.rmtree(ground.folder)
    return {
        "targets_booted": results.booted,
        "new_bytes_vs_image": round(added / first, 3),
        "image_bytes": first,
        "new_bytes": added,
        "seconds": {
            f"{case.stage} {case.name}": case.seconds for case in results.cases if case.seconds
        },
    }


def describe(result: Json) -> str:
    return (
        f"Booted on: {', '.join(result['targets_booted'])}\n"
        f"A rebuild with {PACKAGE} adds {result['new_bytes_vs_image']} of the image (at most 0.2)"
    )
