"""What the launch files need besides the placement."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from placer.files.documents import Schema
from placer.files.yaml_documents import field
from placer.keywords import options_from
from placer.launch.kubernetes.pod_template import read_pod_template, training_container

Word = Annotated[str, Field(pattern=r"^[^\s\x00-\x1f]+$", max_length=255)]


class Launch(Schema):
    """How the job is started: the flags under "Launch" in `placer plan --help`."""

    command: Annotated[str, Field(min_length=1)] = "python train.py"
    master_port: Annotated[int, Field(gt=0, lt=65536)] = 29500
    image: Word | None = None
    partition: Word | None = None
    pod_template: dict[str, Any] | None = None  # the file's content, so that a repair keeps it

    def of_pod(self, *keys: str) -> Any:
        """Return the value under these keys of the pod template, or None."""
        return field(self.pod_template, *keys)

    @property
    def container(self) -> dict[str, Any]:
        """The pod template's training container; empty if there is none."""
        return training_container(self.of_pod("spec") or {})

    @property
    def own_image(self) -> str | None:
        return self.image or self.container.get("image")


def launch_settings(arguments: Mapping[str, Any]) -> Launch:
    """Pick the launch settings from a call's arguments, and read the pod template's file."""
    template = arguments.get("pod_template")
    if not (template is None or isinstance(template, dict)):
        template = read_pod_template(template)
    return options_from(Launch, {**arguments, "pod_template": template})
