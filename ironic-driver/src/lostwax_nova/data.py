"""What Nova's services pass each other about a migration. Importing this registers it."""

from nova.objects import base, fields, migrate_data


@base.NovaObjectRegistry.register
class LostwaxLiveMigrateData(migrate_data.LiveMigrateData):  # type: ignore[misc]
    VERSION = "1.0"

    fields = {  # noqa: RUF012
        "target_node": fields.StringField(nullable=True),
        "cold": fields.BooleanField(),
        "choices": fields.ListOfStringsField(),
        "resource_class": fields.StringField(nullable=True),
    }

    @property
    def is_cold(self) -> bool:
        """A conductor with an earlier release of this package drops the field."""
        return bool("cold" in self and self.cold)

    @property
    def targets(self) -> list[str | None]:
        """Return what to ask the scheduler for, in turn. `None` is any node."""
        return list(self.choices) if "choices" in self and self.choices else [self.target_node]

    @property
    def claimed_class(self) -> str | None:
        """A compute service with an earlier release sets neither this field nor `choices`."""
        return self.resource_class if "resource_class" in self else None
