"""What Nova's services pass each other about a migration. Importing this registers it."""

from nova.objects import base, fields, migrate_data


@base.NovaObjectRegistry.register
class LostwaxLiveMigrateData(migrate_data.LiveMigrateData):  # type: ignore[misc]
    VERSION = "1.0"

    fields = {  # noqa: RUF012
        "target_node": fields.StringField(nullable=True),
        "cold": fields.BooleanField(),
    }

    @property
    def is_cold(self) -> bool:
        """A conductor with an earlier release of this package drops the field."""
        return bool("cold" in self and self.cold)
