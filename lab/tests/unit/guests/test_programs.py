import signal
import subprocess

import pytest

from lostwax_lab.guests import GuestBuildError, programs
from lostwax_lab.guests.commands import run

LIBRARIES = f"usr/lib/{programs.LIBRARIES}"


def compile_c(source, *options, cwd):
    run("gcc", "-x", "c", "-", "-x", "none", *options, cwd=cwd, stdin=source.encode())


@pytest.fixture
def packages(tmp_path):
    """`tool` calls libheavy only if it has an argument. libheavy needs libheavier."""
    libraries = tmp_path / "packages" / LIBRARIES
    libraries.mkdir(parents=True)
    (libraries / "versions").write_text("HEAVY_1 { heavy; };")
    for name, source, options in (
        ("unused", "", []),
        ("heavier", "int heavier(void) { return 7; }", []),
        (
            "heavy",
            "int heavier(void); int heavy(void) { return heavier(); }",
            ["-Wl,--version-script=versions", "libheavier.so"],
        ),
    ):
        compile_c(source, "-shared", "-nostdlib", "-o", f"lib{name}.so", *options, cwd=libraries)
    (tmp_path / "packages/usr/bin").mkdir()
    compile_c(
        "int heavy(void); int main(int count, char **_) { return count > 1 ? heavy() : 0; }",
        *("-o", "../../bin/tool", "libheavy.so", "-Wl,-z,now,-rpath-link=."),
        cwd=libraries,
    )
    return tmp_path / "packages"


@pytest.fixture
def tree(tmp_path):
    tree = tmp_path / "tree"
    for folder in ("usr/bin", LIBRARIES):
        (tree / folder).mkdir(parents=True)
    (tree / LIBRARIES / "libc.so.6").symlink_to(f"/lib/{programs.LIBRARIES}/libc.so.6")
    return tree


def libraries(tree):
    return {path.name for path in (tree / LIBRARIES).iterdir()} - {"libc.so.6"}


def status(tree, *arguments):
    environment = {"LD_LIBRARY_PATH": tree / LIBRARIES}
    done = subprocess.run([tree / "usr/bin/tool", *arguments], env=environment, cwd=tree)
    return done.returncode


def test_a_program_comes_with_the_libraries_that_it_loads(packages, tree):
    programs.copy(packages, tree, "tool")
    assert libraries(tree) == {"libheavy.so", "libheavier.so"}
    assert status(tree, "call") == 7


def test_a_program_starts_without_a_library_that_was_left_out(packages, tree):
    programs.leave_out(packages, tree, "tool", ["libheavy.so"])
    programs.copy(packages, tree, "tool")
    assert libraries(tree) == {"libheavy.so"}
    assert status(tree) == 0
    assert status(tree, "call") == -signal.SIGILL


def test_a_program_replaces_a_link_and_not_its_target(packages, tree):
    (tree / "usr/bin/busybox").write_text("busybox")
    (tree / "usr/bin/tool").symlink_to("busybox")
    programs.copy(packages, tree, "tool")
    assert (tree / "usr/bin/busybox").read_text() == "busybox"


def test_a_missing_program_is_named(packages, tree):
    with pytest.raises(GuestBuildError, match="none of the guest's packages holds fio"):
        programs.copy(packages, tree, "fio")
