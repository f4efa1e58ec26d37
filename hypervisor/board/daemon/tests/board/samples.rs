//! A server's state and pool as release 0.1.0 left them, which every later one must take over.
//! The sample never changes.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::disks::run;
use crate::server::*;

#[test]
fn a_server_comes_up_on_the_folders_of_release_0_1_0() {
    let mut server = Server::new(2, "");
    server.daemon = None;
    for folder in ["state", "pool"] {
        fs::remove_dir_all(server.path(folder)).unwrap();
    }
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/board/base-0.1.0.tar.gz");
    let into = server.folder.path().to_str().unwrap();
    run("tar", &["-C", into, "-xzf"], &sample);
    server.reboot();

    // It was on.
    assert_eq!(server.guest(0).read(4096, 512), [7; 512]);
    let running = server.get(&system(0));
    assert_eq!(running["Oem"]["Lostwax"]["Limits"]["IOPS"], 5000);
    let nic = server.get(&(system(0) + "/EthernetInterfaces/nic"));
    assert_eq!(nic["MACAddress"], "52:54:00:00:01:02");

    let resting = server.get(&system(1));
    assert_eq!(resting["PowerState"], "Off");
    let link = &resting["Oem"]["Lostwax"]["Volume"]["@odata.id"];
    let volume = server.get(link.as_str().unwrap());
    assert_eq!(volume["CapacityBytes"], VOLUME_BYTES);
    assert_eq!(
        volume["Oem"]["Lostwax"]["Modules"],
        json!({"tables": {"QuotaBytes": 64 << 20}})
    );
}
