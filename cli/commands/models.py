"""`placer models`."""

from .. import flags, output


def models(json: flags.Json = False) -> None:
    """List the built-in models.

    Examples:
      placer models
    """
    from placer.report.screens.models import print_models
    from placer.workload.model.catalogue import catalogue

    if not json:
        print_models(output.screen(), catalogue())
        return
    output.print_json(
        [
            model.model_dump(mode="json")
            | {"parameters": model.parameters, "active_parameters": model.active_parameters}
            for model in catalogue()
        ]
    )
