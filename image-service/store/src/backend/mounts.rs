//! Telling the mount point of a store that is away from a folder that is to become one.

use std::fs;
use std::path::{self, Path, PathBuf};

/// The place that `/etc/fstab` has for a file system with this folder in it, if none is there.
pub(super) fn unmounted_above(folder: &Path) -> Option<PathBuf> {
    let read = |table| Some(String::from_utf8_lossy(&fs::read(table).ok()?).into_owned());
    unmounted(folder, &read("/etc/fstab")?, &read("/proc/self/mounts")?)
}

fn unmounted(folder: &Path, planned: &str, mounted: &str) -> Option<PathBuf> {
    let folder = resolve(folder)?;
    // The root is there, though a chroot does not list it.
    let mut planned = points(planned).filter(|point| point.parent().is_some());
    planned.find(|point| {
        resolve(point).is_some_and(|point| {
            folder.starts_with(&point) && points(mounted).all(|it| it != point)
        })
    })
}

/// The second field of each line, as fstab(5) has it.
fn points(table: &str) -> impl Iterator<Item = PathBuf> {
    let lines = table.lines().filter(|it| !it.trim_start().starts_with('#'));
    let fields = lines.filter_map(|line| line.split_whitespace().nth(1));
    let absolute = fields.filter(|field| field.starts_with('/'));
    absolute.map(|field| field.replace(r"\040", " ").into())
}

/// Follows the links in as much of the path as exists.
fn resolve(path: &Path) -> Option<PathBuf> {
    let path = path::absolute(path).ok()?;
    let real = |part: &Path| {
        Some(
            part.canonicalize()
                .ok()?
                .join(path.strip_prefix(part).ok()?),
        )
    };
    path.ancestors().find_map(real)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_planned_mount_that_is_missing_above_the_folder_counts() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        let point = root.join("big disk");
        fs::create_dir(&point).unwrap();
        std::os::unix::fs::symlink(&point, root.join("link")).unwrap();
        let line = format!("UUID=1\t{}/big\\040disk xfs defaults 0 2\n", root.display());
        let planned = format!("UUID=2 / ext4 defaults\nUUID=3 none swap sw\n\n{line}");
        for name in ["big disk", "big disk/new/store", "link/store"] {
            let folder = root.join(name);
            assert_eq!(unmounted(&folder, &planned, "").as_ref(), Some(&point));
            assert_eq!(unmounted(&folder, &planned, &line), None);
            assert_eq!(unmounted(&folder, &format!("#{line}"), ""), None);
        }
        assert_eq!(unmounted(&root.join("big disk2"), &planned, ""), None);
    }
}
