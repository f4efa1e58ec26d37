"""Builds guests ahead of their first use."""

import click

from lostwax_lab import guests


@click.command(epilog="Example: python -m lostwax_lab.guests small")
@click.argument("names", nargs=-1, type=click.Choice(guests.NAMES))
def main(names: tuple[str, ...]) -> None:
    """Build the named guest images (all by default) and print their paths."""
    for name in names or guests.NAMES:
        try:
            click.echo(guests.ensure(name))
        except guests.GuestBuildError as error:
            raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
