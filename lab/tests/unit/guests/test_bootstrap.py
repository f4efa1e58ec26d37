from lostwax_lab.guests import bootstrap


def test_the_hosts_first_debian_mirrors_serve_the_guests_suite():
    targets = (
        "Debian Backports http://backports.example/debian/\n"
        "Debian http://mirror.example/debian/\n"
        "Debian http://second.example/debian/\n"
        "Debian-Security http://mirror.example/security/\n"
    )
    assert bootstrap.sources(targets) == [
        "deb http://mirror.example/debian/ bookworm main",
        "deb http://mirror.example/security/ bookworm-security main",
    ]


def test_a_host_without_both_mirrors_gets_mmdebstraps_defaults():
    assert bootstrap.sources("") == []
    assert bootstrap.sources("Debian http://mirror.example/debian/\n") == []


def test_only_settings_about_reaching_a_mirror_are_inherited():
    kept = ['Acquire::http::Proxy "http://proxy.example:3128";', 'Acquire::Check-Date "false";']
    dropped = ['APT::Install-Recommends "1";', 'Dir::Cache "var/cache/apt";', 'Acquire::http "";']
    assert bootstrap.inherited_settings("\n".join(dropped + kept)) == kept
