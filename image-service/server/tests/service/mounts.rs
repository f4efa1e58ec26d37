//! A store whose file system is not mounted, which leaves an empty folder or none.

use std::fs;

use crate::cli::{fails, succeeds};
use crate::disks::{bootable, noise};
use crate::harness::{Service, command};

#[test]
fn a_store_that_vanishes_is_an_outage_and_nothing_is_written_in_its_place() {
    let service = Service::with_image();
    assert!(service.log().contains("made a new, empty store"));
    let deployed = service.deploy("node");
    let (store, away) = (service.store(), service.folder.path().join("away"));
    let refuses_all = || {
        for path in [
            "/v1/images",
            "/v1/images/disk",
            "/v1/checkpoints",
            &deployed.path,
        ] {
            service.send("GET", path, b"").refuses(503, "has vanished");
        }
        let upload = service.send("PUT", "/v1/images/other", &bootable());
        upload.refuses(503, "has vanished");
    };
    fs::rename(&store, &away).unwrap();
    refuses_all();
    fs::create_dir(&store).unwrap();
    refuses_all();
    assert_eq!(fs::read_dir(&store).unwrap().count(), 0);

    fs::rename(&away, &store).unwrap();
    assert_eq!(service.get("/v1/images/disk")["state"], "ready");
    assert_eq!(service.get(&deployed.path)["node"], "node");
}

#[test]
fn a_store_that_must_exist_is_never_made() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, store) = (folder.path(), folder.path().join("store"));
    fs::write(folder.join("file"), noise("raw", 8192)).unwrap();
    let refuses_all = || {
        for arguments in [
            "import file --name a",
            "serve --http 127.0.0.1:0 --wire 127.0.0.1:0",
            "list",
        ] {
            fails(
                folder,
                &format!("{arguments} --existing-store"),
                "forbids a new one",
            );
        }
    };
    refuses_all();
    fs::create_dir(&store).unwrap();
    refuses_all();
    let list = |required| {
        let mut list = command(folder);
        list.env("LOSTWAX_EXISTING_STORE", required).arg("list");
        list.output().unwrap()
    };
    assert_eq!(list("1").status.code(), Some(1));
    let listed = list("0");
    assert!(listed.status.success());
    assert!(String::from_utf8_lossy(&listed.stderr).contains("warning: there is no store"));
    assert_eq!(fs::read_dir(&store).unwrap().count(), 0);

    succeeds(folder, "import file --name a");
    succeeds(folder, "import file --name b --existing-store");
}
