use std::fs::{self, File};
use std::process::Command;

use tempfile::TempDir;

use super::{Helper, VOLUME_BYTES, until};

/// An NBD server on a file of zeros, `disk` in its folder.
pub struct Nbd {
    pub server: Option<Helper>,
    pub folder: TempDir,
    options: Vec<String>,
}

impl Nbd {
    /// `options` are nbdkit's filters and their settings.
    pub fn new(options: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        File::create(folder.path().join("disk"))
            .unwrap()
            .set_len(VOLUME_BYTES)
            .unwrap();
        let options = options.split_whitespace().map(Into::into).collect();
        let mut nbd = Self {
            server: None,
            folder,
            options,
        };
        nbd.start();
        nbd
    }

    pub fn start(&mut self) {
        let [socket, ready] = ["socket", "ready"].map(|name| self.folder.path().join(name));
        let _ = (fs::remove_file(socket), fs::remove_file(&ready));
        let mut nbdkit = Command::new("nbdkit");
        nbdkit
            .args([
                "-f",
                "--log=null",
                "-U",
                "socket",
                "-P",
                "ready",
                "file",
                "disk",
            ])
            .args(&self.options);
        self.server = Some(Helper(nbdkit.current_dir(&self.folder).spawn().unwrap()));
        until(|| ready.exists());
    }

    pub fn pool(&self) -> String {
        format!(
            "targets = ['nbd+unix:///?socket={}/socket']",
            self.folder.path().display()
        )
    }
}
