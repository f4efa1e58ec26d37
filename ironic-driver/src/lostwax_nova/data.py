"""What Nova's services pass each other about a migration. Importing this registers it."""

from nova.objects import base, fields, migrate_data


@base.NovaObjectRegistry.register
class LostwaxLiveMigrateData(migrate_data.LiveMigrateData):  # type: ignore[misc]
    VERSION = "1.0"

    fields = {"target_node": fields.StringField(nullable=True)}  # noqa: RUF012
